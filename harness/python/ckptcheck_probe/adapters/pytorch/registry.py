"""The optimizers, schedulers and scalers that a script has made and still uses."""

from __future__ import annotations

import gc
import itertools
import weakref
from dataclasses import dataclass
from typing import Any

import torch

from .zero import partitions_of

clock = itertools.count()


def parameters_of(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    if (partitions := partitions_of(optimizer)) is not None:
        return partitions
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


@dataclass
class Entry:
    reference: weakref.ref[Any]
    made: int
    used: int
    stepped: int = -1


class Registry:
    """In the order of their making. One that the script has dropped does not count."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.kept: list[object] = []

    def entry_of(self, value: object) -> Entry | None:
        return next((entry for entry in self.entries if entry.reference() is value), None)

    def knows(self, value: object) -> bool:
        return self.entry_of(value) is not None

    def use(self, value: object) -> None:
        now = next(clock)
        if (known := self.entry_of(value)) is not None:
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
    last_backward = stage_began = -1
    may_leave_garbage = True

    def begin_stage(self) -> None:
        """Those that exist by now are retired, until they step again."""
        self.stage_began = next(clock)

    def note_step(self, optimizer: torch.optim.Optimizer) -> bool:
        """Whether it was left behind in an earlier stage."""
        self.use(optimizer)
        entry = self.entry_of(optimizer)
        assert entry is not None
        was_left, entry.stepped = self.is_left_behind(entry), entry.used
        return was_left

    def is_left_behind(self, entry: Entry) -> bool:
        return max(entry.made, entry.stepped) < self.stage_began

    def collect_dropped(self, reached: set[int]) -> None:
        """One that the script has dropped lives on in a cycle until Python happens to collect it. PyTorch's
        own imports put the first into one."""
        if self.may_leave_garbage and not reached.issuperset(map(id, super().all())):
            before = len(self.alive())
            gc.collect()
            self.may_leave_garbage = len(self.alive()) < before

    def note_backward(self) -> None:
        self.last_backward = next(clock)

    def is_behind_a_backward_pass(self, optimizer: torch.optim.Optimizer) -> bool:
        """Whether there has been one since it was made, loaded or stepped."""
        entry = self.entry_of(optimizer)
        return entry is not None and entry.used < self.last_backward

    def retired(self) -> list[Any]:
        """Those that have been neither stepped nor loaded since another was made for their parameters,
        and those of an earlier stage."""
        if len(alive := self.alive()) < 2:
            return []
        newest = {id(p): entry.made for entry, each in alive for p in parameters_of(each)}
        return [
            old
            for entry, old in alive
            if self.is_left_behind(entry) or any(newest[id(p)] > entry.used for p in parameters_of(old))
        ]

    def all(self) -> list[Any]:
        retired = set(map(id, self.retired()))
        return [each for each in super().all() if id(each) not in retired]
