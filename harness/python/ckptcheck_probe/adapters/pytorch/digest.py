"""Digests of tensors. Each is computed where its tensor lives, and all of one look are fetched together."""

from __future__ import annotations

import contextlib
import math
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Union

import torch
from torch.utils._python_dispatch import _disable_current_modes

from ...core.hashing import hash_pieces
from ...core.output import Table
from . import word_sums
from .pieces import inner_tensors, pieces_of
from .shards import Part, is_sharded, part_of
from .word_sums import MODULUS, sum_at, sum_in_a_row, width_of, words_of


@dataclass
class Style:
    """The harness asks the same of all runs that it will compare."""

    as_parts: bool = False
    as_files: bool = False


STYLE = Style()


@dataclass
class Pending:
    """A digest or a scalar that is still on its device. A later change of the tensor does not reach it."""

    bits: torch.Tensor
    shown: Callable[[int], str | float]
    is_number: bool


Shown = Union[str, float, Pending]


def is_number(shown: Shown | None) -> bool:
    return shown.is_number if isinstance(shown, Pending) else isinstance(shown, (int, float))


def unobserved() -> contextlib.AbstractContextManager[object]:
    """A script's dispatch mode must not see our operations. Selective checkpointing, for one, counts them."""
    return _disable_current_modes() if torch._C._len_torch_dispatch_stack() else contextlib.nullcontext()


def is_scalar(tensor: torch.Tensor) -> bool:
    return tensor.dim() == 0 and not tensor.is_complex() and not tensor.is_meta


def type_of(tensor: torch.Tensor) -> str:
    shape = "[nested]" if tensor.is_nested else list(tensor.shape)
    return f"{str(tensor.dtype).removeprefix('torch.')}{shape}"


def checksum(tensor: torch.Tensor) -> str | float:
    """Like a digest, with the hash that the harness gives a tensor in a file. This copies it to the host."""
    tensor = tensor._local_tensor if is_sharded(tensor) else tensor
    with unobserved():
        if is_scalar(tensor):
            number: float = tensor.detach().item()
            return number
        # A file keeps a quantized tensor's scale apart from its integers.
        held = tensor.int_repr() if STYLE.as_files and tensor.is_quantized else tensor
        pieces = ((each.data_ptr(), each.numel() * each.element_size()) for each in pieces_of(held, True))
        return f"{type_of(tensor)} {hash_pieces(pieces)}"


def scalar_later(tensor: torch.Tensor) -> Shown:
    is_direct = tensor.is_cpu and word_sums.sum_in_host_memory is not None
    if is_direct or inner_tensors(tensor) is not None or tensor.is_quantized or tensor.dtype == torch.uint64:
        return checksum(tensor)
    if tensor.is_floating_point():
        bits = tensor.detach().to(torch.float64, copy=True).view(torch.int64)
        return Pending(bits, lambda word: struct.unpack("d", struct.pack("q", word))[0], True)
    return Pending(tensor.to(torch.int64, copy=True), bool if tensor.dtype == torch.bool else int, True)


def sum_later(tensor: torch.Tensor, label: str, part: Part | None = None, whole: int = 0) -> Shown:
    """`whole` counts the elements of the tensor that this is a part of."""
    each = tensor.element_size() // width_of(tensor)  # words in an element
    place, places = (part.first * each, part.places) if part is not None else (0, None)
    if places is not None:
        place, places = 0, [*(one * each for one in places), torch.arange(each, device="cpu")]
    known, bits = 0, None
    for piece in pieces_of(tensor, False):
        count = piece.numel() * piece.element_size() // width_of(piece)
        if places is None and piece.is_cpu and word_sums.sum_in_host_memory is not None:
            known += word_sums.sum_in_host_memory(piece.data_ptr(), count, width_of(piece), place)
        else:
            words = words_of(piece)
            more = (
                sum_in_a_row(words, place) if places is None else sum_at(words, place, places, whole * each)
            )
            bits = more if bits is None else bits + more.to(bits.device)
        place += count

    def shown(word: int) -> str:
        return f"{label} {(known + word) % MODULUS:016x}"

    return shown(0) if bits is None else Pending(bits, shown, False)


def shard_later(tensor: torch.Tensor) -> Shown:
    local = tensor._local_tensor
    held = inner_tensors(local) or [local]
    is_plain = len(held) == 1 and held[0].shape == local.shape and held[0].dtype == local.dtype
    part = part_of(tensor) if STYLE.as_parts and is_plain and tensor.dim() > 0 else None
    if part is None:
        return digest_later(local)
    whole = type_of(tensor)
    label = f"{whole[:-1]}; part {part.number} of {part.count}]" if part.count > 1 else whole
    return sum_later(local, label, part, math.prod(tensor.shape))


def digest_later(tensor: torch.Tensor) -> Shown:
    """A scalar's value, or "float32[3, 4] 0123456789abcdef", once it is settled. It waits for no device."""
    if STYLE.as_files:
        return checksum(tensor)
    with unobserved():
        if is_sharded(tensor):
            return shard_later(tensor)
        return scalar_later(tensor) if is_scalar(tensor) else sum_later(tensor, type_of(tensor))


def pending_in(table: Table) -> Iterator[tuple[Table, str]]:
    for key, value in table.items():
        if type(value) is Pending:
            yield table, key
        elif type(value) is dict:
            yield from pending_in(value)


def settle(table: Table) -> Table:
    """Fills in all that is pending in it and in its tables, with one transfer from each device."""
    by_device: dict[torch.device, list[tuple[Table, str, Pending]]] = {}
    for holder, key in pending_in(table):
        by_device.setdefault(holder[key].bits.device, []).append((holder, key, holder[key]))
    for waiting in by_device.values():
        with unobserved():
            words = torch.stack([pending.bits for *_, pending in waiting]).tolist()
        for (holder, key, pending), word in zip(waiting, words):
            holder[key] = pending.shown(word)
    return table


def digest(tensor: torch.Tensor) -> str | float:
    shown: str | float = settle({"": digest_later(tensor)})[""]
    return shown
