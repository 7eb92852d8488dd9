"""Asserts that digests on PyTorch's default device follow their formula. ci/gpu runs it too."""

from array import array

import torch
from ckptcheck_probe.adapters.pytorch.digest import digest


def key(number: int) -> int:
    bits = (number + 1) * 0x9E3779B97F4A7C15 % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return bits ^ bits >> 31 | 1


keys = [key(2 * (i % 4096)) * key(2 * (i // 4096) + 1) for i in range(140_000)]


def formula(tensor: torch.Tensor) -> str:
    raw = bytes(tensor.contiguous().flatten().view(torch.uint8).tolist())
    words = array({1: "b", 2: "h"}.get(tensor.element_size(), "i"), raw)
    return f"{sum(word * each for word, each in zip(words, keys)) % 2**64:016x}"


values = 100 * torch.randn(7, 10_000)
for dtype in (torch.bool, torch.uint8, torch.float8_e5m2, torch.bfloat16, torch.float32, torch.float64):
    whole = values.to(dtype)
    for tensor in (whole, whole[:2].T, whole[1, 3:8], whole[2, 1:4097]):
        assert str(digest(tensor)).endswith(formula(tensor)), (dtype, tensor.shape)
for scalar in (torch.tensor(0.1), torch.tensor(-(2**62)), torch.tensor(True), torch.tensor(3.5).bfloat16()):
    assert repr(digest(scalar)) == repr(scalar.item())

words = torch.randperm(9000, dtype=torch.int32)
seen = [digest(words)]
for place in (0, 4095, 4096, 8999):
    for bit in range(32):
        flipped = words.clone()
        flipped[place] ^= 1 << bit if bit < 31 else -(1 << 31)
        seen.append(digest(flipped))
for pair in ([0, 1], [0, 4096], [4095, 4096], [1, 8193], [5, 2053], [0, 8999]):
    swapped = words.clone()
    swapped[pair] = words[pair[::-1]]
    seen.append(digest(swapped))
assert len(set(seen)) == len(seen)
assert digest(values) != digest(-values) and digest(torch.eye(64)) != digest(torch.eye(64).flip(0))
