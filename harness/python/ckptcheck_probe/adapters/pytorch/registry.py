"""The optimizers, schedulers and scalers that a script has made and still uses."""

from __future__ import annotations

import itertools
import weakref
from dataclasses import dataclass
from typing import Any

import torch

clock = itertools.count()


def parameters_of(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


@dataclass
class Entry:
    reference: weakref.ref[Any]
    made: int
    used: int


class Registry:
    """In the order of their making. One that the script has dropped does not count."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.kept: list[object] = []

    def use(self, value: object) -> None:
        now = next(clock)
        known = next((entry for entry in self.entries if entry.reference() is value), None)
        if known is not None:
            known.used = now
            return
        self.kept = []  # this may take the place of one of them
        self.entries = [entry for entry in self.entries if entry.reference() is not None]
        self.entries.append(Entry(weakref.ref(value), now, now))

    def alive(self) -> list[tuple[Entry, Any]]:
        return [(entry, value) for entry in self.entries if (value := entry.reference()) is not None]

    def all(self) -> list[Any]:
        return [value for _, value in self.alive()]

    def keep(self) -> None:
        """They are read once more at the end, when the script may have let go of them."""
        self.kept = self.all()


class Optimizers(Registry):
    def retired(self) -> list[Any]:
        """Those that have been neither stepped nor loaded since another was made for their parameters."""
        alive = self.alive()
        return [
            old
            for entry, old in alive
            if any(
                newer.made > entry.used
                and set(map(id, parameters_of(old))) & set(map(id, parameters_of(new)))
                for newer, new in alive
            )
        ]

    def all(self) -> list[Any]:
        retired = set(map(id, self.retired()))
        return [each for each in super().all() if id(each) not in retired]
