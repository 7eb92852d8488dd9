"""Notes from which of the script's calls each file in the output folder is opened.

The harness tells from that which files are part of a save: docs/verdicts.md.
"""

from __future__ import annotations

import os
import sys
from types import FrameType
from typing import Any

from .imports import is_library, when_imported

MOST_EVENTS = 20_000


class FileEvents:
    def __init__(self) -> None:
        self.count = 0

    def note(self, kind: str, path: object) -> None:
        # A forked run has other folders than its server.
        out, folder = os.environ.get("CKPTCHECK_OUT"), os.environ.get("CKPTCHECK_PROBE")
        if (
            not out
            or not folder
            or self.count >= MOST_EVENTS
            or not isinstance(path, (str, bytes, os.PathLike))
        ):
            return
        try:
            name = os.path.abspath(os.fsdecode(path))
            if name.startswith(out + "/"):
                self.count += 1
                self.write(folder, {"kind": kind, "path": name[len(out) + 1 :], "calls": own_calls()})
                tell_census(kind, name[len(out) + 1 :])
        except Exception:  # the script's own call must go on
            self.count = MOST_EVENTS

    @staticmethod
    def write(folder: str, event: dict[str, object]) -> None:
        import json

        list_name = os.path.join(folder, f"{os.getpid()}.files")
        with open(list_name, "a", encoding="utf-8", errors="replace") as file:
            file.write(json.dumps(event, ensure_ascii=False) + "\n")

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            path, _, flags = arguments
            writes = flags & (os.O_WRONLY | os.O_RDWR)
            self.note("append" if flags & os.O_APPEND else "write" if writes else "read", path)
        elif event == "os.rename":
            self.note("write", arguments[1])

    def watch_native_writer(self, owner: object, name: str) -> None:
        """Its second argument is the path, and no audit event is raised for it."""
        write = getattr(owner, name, None)

        def noted(*args: object, **kwargs: object) -> object:
            self.note("write", args[1] if len(args) > 1 else None)
            return write(*args, **kwargs)  # type: ignore[misc]

        if write is not None:
            setattr(owner, name, noted)


def tell_census(kind: str, path: str) -> None:
    from ..core.observer import observer

    if kind == "write":
        observer().saving(path)
    elif kind == "read":
        observer().run.has_read = True


def own_calls() -> list[str]:
    calls = []
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if not is_library(frame.f_code.co_filename):
            calls.append(
                f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_code.co_name}:{frame.f_lineno}"
            )
        frame = frame.f_back
    return calls[::-1]


def watch_files() -> None:
    events = FileEvents()
    sys.addaudithook(events.audit)

    def watch_torch() -> None:
        writer = getattr(sys.modules["torch.serialization"], "_open_zipfile_writer_file", None)
        if writer is not None:
            events.watch_native_writer(writer, "__init__")

    def watch_safetensors() -> None:
        events.watch_native_writer(sys.modules["safetensors"], "serialize_file")

    when_imported("torch.serialization", watch_torch)
    when_imported("safetensors", watch_safetensors)
