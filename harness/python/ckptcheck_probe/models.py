"""The script's models, and names for their tensors that are the same whatever wraps them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from .digest import is_sharded
from .wrappers import unwrapped

AVERAGED = re.compile(r"(?i)(?<![a-z])(ema|swa|avg|averaged?|shadow|polyak)(?![a-z])")


def sounds_averaged(name: str) -> bool:
    words = re.sub("(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name)
    return AVERAGED.search(words) is not None


def parts_of(model: torch.nn.Module, prefix: str = "") -> Iterator[tuple[str, torch.nn.Module]]:
    seen = set()
    stack = [(prefix, model)]
    while stack:
        name, part = stack.pop()
        part = unwrapped(part) if len(part._modules) <= 2 else part
        if id(part) not in seen:
            seen.add(id(part))
            yield name, part
            stack += [
                (f"{name}{k}.", child) for k, child in reversed(part._modules.items()) if child is not None
            ]


@dataclass
class Named:
    name: str
    tensor: torch.Tensor
    component: str


class Models:
    def __init__(self) -> None:
        self.roots: list[tuple[str, torch.nn.Module]] = []  # each with its prefix; the main one is first
        self.shards: dict[tuple[int, str], torch.Tensor] = {}

    def remember_shards(self, model: torch.nn.Module) -> None:
        """FSDP2 swaps whole tensors in for a forward pass, and after an evaluation it leaves some there."""
        for part in model.modules():
            self.shards.update({(id(part), n): p for n, p in part._parameters.items() if is_sharded(p)})

    def choose(self, found: list[tuple[str, torch.nn.Module]], trained: set[int]) -> None:
        """Keeps the models that are not part of another. The largest that is trained has no prefix."""
        cores: dict[int, tuple[str, torch.nn.Module]] = {}
        within: set[int] = set()
        for name, model in found:
            core = unwrapped(model)
            if id(core) not in within and id(core) not in cores:
                cores[id(core)] = (name, core)
                within.update(id(part) for part in core.modules() if part is not core)

        def rank(root: tuple[str, torch.nn.Module]) -> tuple[bool, int]:
            tensors = [each.tensor for each in self.tensors_of("", root[1])]
            return not any(id(each) in trained for each in tensors), -len(tensors)

        roots = sorted((root for key, root in cores.items() if key not in within), key=rank)
        self.roots = []
        for name, model in roots:
            prefix = f"{name}." if self.roots else ""
            while any(prefix == taken for taken, _ in self.roots):
                prefix = f"{prefix[:-1]}'."
            self.roots.append((prefix, model))

    def tensors_of(self, prefix: str, model: torch.nn.Module) -> Iterator[Named]:
        for name, part in parts_of(model, prefix):
            for component, tensors in (("weights", part._parameters), ("buffers", part._buffers)):
                for key, tensor in tensors.items():
                    if tensor is not None and not torch.nn.parameter.is_lazy(tensor):
                        shard = tensor if is_sharded(tensor) else self.shards.get((id(part), key), tensor)
                        yield Named(name + key, shard, component)

    def tensors(self, trained: list[torch.Tensor]) -> list[Named]:
        """Each once. What an optimizer trains outside any model is named by its place in `trained`."""
        ids = set(map(id, trained))
        named: dict[int, Named] = {}
        for prefix, model in self.roots:
            own = list(self.tensors_of(prefix, model))
            is_copy = bool(prefix) and not any(id(each.tensor) in ids for each in own)
            is_copy &= type(model) is type(self.roots[0][1]) or sounds_averaged(type(model).__name__)
            for each in own:
                if id(each.tensor) not in ids and (is_copy or sounds_averaged(each.name.rpartition(".")[0])):
                    each.component = "ema"
                named.setdefault(id(each.tensor), each)
        for index, tensor in enumerate(trained):
            if not torch.nn.parameter.is_lazy(tensor):
                named.setdefault(id(tensor), Named(f"parameter_{index}", tensor, "weights"))
        return list(named.values())
