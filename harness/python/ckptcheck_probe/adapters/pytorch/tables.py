"""The structures that hold tensors, as flat tables of digests and numbers."""

from __future__ import annotations

import dataclasses
import sys
from collections import deque
from collections.abc import Iterator, Mapping

import torch

from ...core.hashing import hash_pieces, hash_text
from ...core.output import Table
from .digest import Shown, digest_later, settle

MOST_ITEMS = 64  # of one list, beyond which it is hashed as a whole


def members_of(value: object) -> list[tuple[str, object]] | None:
    """What a container holds. Of other objects, only those that are made to carry data are opened."""
    if isinstance(value, Mapping):
        return [(str(key), item) for key, item in value.items() if isinstance(key, (str, int))]
    if isinstance(value, (list, tuple, deque)):
        return list(zip(getattr(value, "_fields", map(str, range(len(value)))), value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(each.name, getattr(value, each.name, None)) for each in dataclasses.fields(value)]
    held = getattr(value, "__dict__", None)
    if isinstance(held, dict) and not callable(value) and any(map(torch.is_tensor, held.values())):
        return list(held.items())
    return None


def leaves(value: object, key: str = "", depth: int = 5) -> Iterator[tuple[str, object]]:
    members = None if torch.is_tensor(value) or depth == 0 else members_of(value)
    if members is None:
        yield key, value
    for name, member in members or []:
        yield from leaves(member, f"{key}/{name}" if key else name, depth - 1)


def describe_later(value: object) -> Shown | None:
    """A leaf as the trace shows it, or None if it is not data."""
    numpy = sys.modules.get("numpy")
    if isinstance(value, torch.Tensor):
        return digest_later(value)
    if numpy is not None and isinstance(value, numpy.ndarray) and not value.dtype.hasobject:
        array = numpy.ascontiguousarray(value)
        return f"{array.dtype}{list(array.shape)} {hash_pieces(iter([(array.ctypes.data, array.nbytes)]))}"
    if numpy is not None and isinstance(value, numpy.generic):
        value = value.item()
    if isinstance(value, str):
        return value if len(value) <= 40 else "text " + hash_text(value)
    return value if isinstance(value, (int, float)) else None


def flatten_later(value: object, key: str = "") -> Table:
    described = ((name, describe_later(leaf)) for name, leaf in leaves(value, key))
    return {name: leaf for name, leaf in described if leaf is not None}


def flatten(value: object, key: str = "") -> Table:
    return settle(flatten_later(value, key))


def condensed(table: Table, key: str) -> Table:
    return (
        table if len(table) <= MOST_ITEMS else {key: f"{len(table)} items {hash_text(repr(settle(table)))}"}
    )
