"""Any kind of tensor as contiguous pieces in row-major order, with copies of bounded size."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import torch

from .shards import is_sharded

PIECE_BYTES = 16 << 20


@functools.cache
def scratch() -> torch.Tensor:
    """One buffer for all copies in host memory, since the allocator would not reuse each before the next."""
    with torch.inference_mode(False):
        return torch.empty(PIECE_BYTES, dtype=torch.uint8, device="cpu")


def copy_of(tensor: torch.Tensor, size: int, on_host: bool) -> torch.Tensor:
    if on_host or tensor.is_cpu:
        return scratch()[:size].view(tensor.dtype).view(tensor.shape).copy_(tensor)
    return torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device).copy_(tensor)


def inner_tensors(tensor: torch.Tensor) -> list[torch.Tensor] | None:
    """Those in which a subclass keeps its values, as an 8-bit moment has its codes and their scales."""
    if is_sharded(tensor):
        return [tensor._local_tensor]
    if not hasattr(tensor, "__tensor_flatten__"):
        return None
    if hasattr(tensor, "trigger_wait"):  # the result of a collective that the script has started
        return [tensor.trigger_wait()]
    held = (getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
    return list(filter(torch.is_tensor, held))


def quantizer_of(tensor: torch.Tensor) -> list[torch.Tensor]:
    """The scales and the zero points."""
    if tensor.qscheme() == torch.per_tensor_affine:
        return [torch.tensor([tensor.q_scale(), tensor.q_zero_point()], dtype=torch.float64, device="cpu")]
    return [tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points()]


def pieces_of(tensor: torch.Tensor, on_host: bool) -> Iterator[torch.Tensor]:
    """Each is valid until the next."""
    if (inner := inner_tensors(tensor)) is not None:
        for each in inner:
            yield from pieces_of(each, on_host)
        return
    tensor = tensor.detach()
    if tensor.is_quantized:
        for each in (tensor.int_repr(), *quantizer_of(tensor)):
            yield from pieces_of(each, on_host)
    elif tensor.is_nested:
        for row in tensor.unbind():
            yield from pieces_of(row, on_host)
    elif tensor.layout != torch.strided:
        entries = tensor.to_sparse().coalesce()
        yield from pieces_of(entries.indices(), on_host)
        yield from pieces_of(entries.values(), on_host)
    elif (
        tensor.numel() > 0 and not tensor.is_meta and tensor.untyped_storage().nbytes() > 0
    ):  # FSDP frees them
        yield from dense_pieces_of(tensor, on_host)


def dense_pieces_of(tensor: torch.Tensor, on_host: bool) -> Iterator[torch.Tensor]:
    size = tensor.numel() * tensor.element_size()
    is_plain = tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()
    is_in_place = is_plain and (tensor.is_cpu or not on_host)
    if is_in_place or size <= PIECE_BYTES:
        piece = tensor if is_in_place else copy_of(tensor, size, on_host)
        if piece.is_cpu and piece.data_ptr() == 0:
            raise TypeError(f"the bytes of a {type(tensor).__name__} cannot be read")
        yield piece
    elif len(tensor) == 1:
        yield from dense_pieces_of(tensor[0], on_host)
    else:
        for rows in tensor.split(max(1, PIECE_BYTES * len(tensor) // size)):
            yield from dense_pieces_of(rows, on_host)
