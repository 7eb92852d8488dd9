"""Hashes of tensors, in bounded memory, and of the structures that hold them."""

from __future__ import annotations

import dataclasses
import functools
import sys
from collections.abc import Iterator, Mapping

import torch

from ...core.hashing import hash_pieces, hash_text
from ...core.output import Table

PIECE_BYTES = 16 << 20
MOST_ITEMS = 64  # of one list, beyond which it is hashed as a whole


def is_sharded(tensor: object) -> bool:
    return type(tensor).__name__ == "DTensor"


def is_in_place(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_cpu and tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg())


@functools.cache
def scratch() -> torch.Tensor:
    """One buffer for all copies, since the allocator would not reuse each before the next."""
    with torch.inference_mode(False):
        return torch.empty(PIECE_BYTES, dtype=torch.uint8, device="cpu")


def copy_of(tensor: torch.Tensor, size: int) -> torch.Tensor:
    return scratch()[:size].view(tensor.dtype).view(tensor.shape).copy_(tensor)


def pieces_of(tensor: torch.Tensor) -> Iterator[tuple[int, int]]:
    """The address and size of each run of its bytes, in row-major order. Each is valid until the next."""
    size = tensor.numel() * tensor.element_size()
    if is_sharded(tensor):
        yield from pieces_of(tensor.to_local())
    elif hasattr(tensor, "__tensor_flatten__"):
        for name in tensor.__tensor_flatten__()[0]:
            yield from pieces_of(getattr(tensor, name))
    elif tensor.is_quantized:
        yield from pieces_of(tensor.int_repr())
    elif tensor.is_nested:
        for row in tensor.unbind():
            yield from pieces_of(row)
    elif tensor.layout != torch.strided:
        entries = tensor.to_sparse().coalesce()
        yield from pieces_of(entries.indices())
        yield from pieces_of(entries.values())
    elif size == 0 or tensor.is_meta or tensor.untyped_storage().nbytes() == 0:  # FSDP frees storages
        return
    elif size <= PIECE_BYTES or is_in_place(tensor):
        piece = tensor if is_in_place(tensor) else copy_of(tensor, size)
        if piece.data_ptr() == 0:
            raise TypeError(f"the bytes of a {type(tensor).__name__} cannot be read")
        yield piece.data_ptr(), size
    elif len(tensor) == 1:
        yield from pieces_of(tensor[0])
    else:
        for rows in tensor.split(max(1, PIECE_BYTES * len(tensor) // size)):
            yield from pieces_of(rows)


def digest(tensor: torch.Tensor, gather: bool = False) -> str | float:
    """A scalar's value, or "float32[3, 4] 0123456789abcdef". To gather, every rank must call this."""
    tensor = tensor.detach()
    if is_sharded(tensor):
        tensor = tensor.full_tensor() if gather else tensor.to_local()
        tensor = tensor.wait() if hasattr(tensor, "wait") else tensor
    if tensor.dim() == 0 and not tensor.is_complex() and not tensor.is_meta:
        number: float = tensor.item()
        return number
    shape = "[nested]" if tensor.is_nested else list(tensor.shape)
    return f"{str(tensor.dtype).removeprefix('torch.')}{shape} {hash_pieces(pieces_of(tensor))}"


def members_of(value: object) -> list[tuple[str, object]] | None:
    """What a container holds. Of other objects, only those that are made to carry data are opened."""
    if isinstance(value, Mapping):
        return [(str(key), item) for key, item in value.items() if isinstance(key, (str, int))]
    if isinstance(value, (list, tuple)):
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


def describe(value: object, gather: bool = False) -> str | float | None:
    """A leaf as the trace shows it, or None if it is not data."""
    numpy = sys.modules.get("numpy")
    if isinstance(value, torch.Tensor):
        return digest(value, gather)
    if numpy is not None and isinstance(value, numpy.ndarray) and not value.dtype.hasobject:
        array = numpy.ascontiguousarray(value)
        return f"{array.dtype}{list(array.shape)} {hash_pieces(iter([(array.ctypes.data, array.nbytes)]))}"
    if numpy is not None and isinstance(value, numpy.generic):
        value = value.item()
    if isinstance(value, str):
        return value if len(value) <= 40 else "text " + hash_text(value)
    return value if isinstance(value, (int, float)) else None


def flatten(value: object, key: str = "", gather: bool = False) -> Table:
    described = ((name, describe(leaf, gather)) for name, leaf in leaves(value, key))
    return {name: leaf for name, leaf in described if leaf is not None}


def condensed(table: Table, key: str) -> Table:
    return table if len(table) <= MOST_ITEMS else {key: f"{len(table)} items {hash_text(repr(table))}"}
