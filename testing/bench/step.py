"""The steps of step_bench.cpp in eager PyTorch with fused AdamW: step.py cpu | cuda [STEP_BENCH].

Given that program, it times the two in turn.
"""

import sys
import time
from typing import NamedTuple

import torch
from timing import google_benchmark, report
from torch import Tensor, nn
from torch.nn import functional


class Workload(NamedTuple):
    name: str
    vocab: int
    width: int
    mlp: int
    layers: int
    heads: int
    kv_heads: int
    batch: int
    length: int


ROUNDS = 7
WORKLOADS = [Workload("tiny", 67, 48, 100, 2, 4, 2, 3, 13), Workload("5M", 4096, 256, 688, 4, 8, 4, 4, 128)]


class Layer(nn.Module):
    def __init__(self, size: Workload) -> None:
        super().__init__()
        self.head_width = size.width // size.heads
        kv_width = size.kv_heads * self.head_width
        self.attention_norm, self.mlp_norm = (nn.RMSNorm(size.width, 1e-6) for _ in range(2))
        self.query, self.key, self.value, self.output, self.gate, self.up = (
            nn.Linear(size.width, outputs, bias=False)
            for outputs in (size.width, kv_width, kv_width, size.width, size.mlp, size.mlp)
        )
        self.down = nn.Linear(size.mlp, size.width, bias=False)
        frequencies = 10000.0 ** (-torch.arange(0, self.head_width, 2) / self.head_width)
        angles = torch.outer(torch.arange(size.length), frequencies).repeat(1, 2)
        self.register_buffer("cosines", angles.cos())
        self.register_buffer("sines", angles.sin())

    def rotate(self, heads: Tensor) -> Tensor:
        first, second = heads.chunk(2, -1)
        return heads * self.cosines + torch.cat((-second, first), -1) * self.sines

    def forward(self, stream: Tensor) -> Tensor:
        normed = self.attention_norm(stream)
        queries, keys, values = (
            project(normed).unflatten(-1, (-1, self.head_width)).transpose(1, 2)
            for project in (self.query, self.key, self.value)
        )
        context = functional.scaled_dot_product_attention(
            self.rotate(queries), self.rotate(keys), values, is_causal=True, enable_gqa=True
        )
        stream = stream + self.output(context.transpose(1, 2).flatten(2))
        normed = self.mlp_norm(stream)
        return stream + self.down(functional.silu(self.gate(normed)) * self.up(normed))


class Training:
    def __init__(self, size: Workload, device: str, dtype: torch.dtype = torch.float32) -> None:
        with torch.device(device):
            self.embedding = nn.Embedding(size.vocab, size.width)
            nn.init.normal_(self.embedding.weight, std=0.02)
            layers = [Layer(size) for _ in range(size.layers)]
            self.trunk = nn.Sequential(self.embedding, *layers, nn.RMSNorm(size.width, 1e-6)).to(dtype)
        self.optimizer = torch.optim.AdamW(self.trunk.parameters(), fused=True)
        self.tokens = torch.randint(size.vocab, (size.batch, size.length + 1))

    def step(self) -> None:
        batch = self.tokens.to(self.embedding.weight.device)
        logits = functional.linear(self.trunk(batch[:, :-1]), self.embedding.weight)
        loss = functional.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten())
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        loss.item()


def seconds_a_step(size: Workload, device: str) -> float:
    training = Training(size, device)
    for _ in range(3):
        training.step()
    steps, began = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - began) < 1:
        training.step()
        steps += 1
    return elapsed / steps


def compare(workload: Workload, device: str, program: str) -> None:
    ours, peer = [], []
    for _ in range(ROUNDS):
        [run] = google_benchmark([program], f"step/{workload.name}_{device}/compiled:0")
        ours.append(run["real_time"] / 1000)
        peer.append(seconds_a_step(workload, device))
    report(f"a step of the {workload.name} model, and PyTorch {torch.__version__}'s", ours, peer)


if __name__ == "__main__":
    for each in WORKLOADS:
        if len(sys.argv) > 2:
            compare(each, sys.argv[1], sys.argv[2])
        else:
            milliseconds = 1000 * seconds_a_step(each, sys.argv[1])
            print(f"step/{each.name}_{sys.argv[1]}/pytorch-{torch.__version__}  {milliseconds:.3f} ms")
