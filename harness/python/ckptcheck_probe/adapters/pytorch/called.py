"""The models that the first step calls. No variable may lead to one, as when a closure holds it."""

from __future__ import annotations

import torch


class CalledModels:
    def __init__(self) -> None:
        # Kept to the end: freeing DDP just after a collective can deadlock with gloo's threads.
        self.models: dict[int, torch.nn.Module] = {}
        self.in_this_step: set[int] = set()
        self.in_last_step: set[int] = set()

    def note_call(self, model: torch.nn.Module, is_first_step: bool) -> bool:
        """Whether it is a new one."""
        self.in_this_step.add(id(model))
        if is_new := is_first_step and id(model) not in self.models:
            self.models[id(model)] = model
        return is_new

    def note_update(self) -> None:
        # A graph's replay and a brief trace show no calls.
        self.in_last_step, self.in_this_step = self.in_this_step or self.in_last_step, set()

    def in_use(self, trained: list[torch.Tensor]) -> list[torch.nn.Module]:
        """Not a copy that served one round, which the script has dropped and only the probe still holds."""
        called, tensors = self.in_last_step | self.in_this_step, set(map(id, trained))
        return [
            model
            for key, model in self.models.items()
            if key in called or not tensors.isdisjoint(map(id, torch.nn.Module.parameters(model)))
        ]
