"""Keeps boto3 and s3fs from changing the user's real objects, which no private layer covers."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any

from .imports import when_imported

HARMLESS = ("Get", "Head", "List", "Select", "CreateSession")
CLIENTS = {"botocore.client": "BaseClient", "aiobotocore.client": "AioBaseClient"}


def require_writable(request: dict[str, Any]) -> None:
    """Each line of the variable is an address, which also stands for all under it."""
    folders = tuple(f"{each.rstrip('/')}/" for each in os.environ["CKPTCHECK_S3_WRITABLE"].splitlines())
    for each in request.get("Delete", {}).get("Objects", [request]):
        address = f"s3://{request.get('Bucket')}/{each.get('Key', '')}"
        if not f"{address}/".startswith(folders):
            message = (
                f"ckptcheck: a test run must not change {address}. Turn this upload off, or write a trainer "
                "file that passes {s3} to the script, or lists the address under `writable`."
            )
            print(message, file=sys.stderr)  # the script may swallow the error
            raise PermissionError(message)


def guard(module: str) -> None:
    kind = getattr(sys.modules[module], CLIENTS[module])
    call = kind._make_api_call

    # aiobotocore's is a coroutine, which this hands on for its caller to await.
    @functools.wraps(call)
    def guarded(client: Any, operation_name: str, api_params: dict[str, object]) -> object:  # noqa: ANN401
        writes = not operation_name.startswith(HARMLESS) and operation_name != "CreateBucket"
        is_s3 = client.meta.service_model.service_name == "s3"
        if writes and is_s3 and "CKPTCHECK_S3_WRITABLE" in os.environ:
            require_writable(api_params)
        return call(client, operation_name, api_params)

    kind._make_api_call = guarded


def guard_buckets() -> None:
    for module in CLIENTS:
        when_imported(module, functools.partial(guard, module))
