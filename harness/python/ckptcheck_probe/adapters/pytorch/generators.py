"""The RNGs, and where in the loop each is drawn from."""

from __future__ import annotations

import random

import torch

from ...core.adapter import is_a
from ...core.census import generators_of
from .. import adapters
from .variables import Variable


def state_of(generator: object) -> str | None:
    """None if it is not a generator. This goes past the functions that the probe itself observes."""
    known = (each for each in adapters() if is_a(generator, *each.generators()))
    adapter = next(known, None) if not is_a(generator, random.SystemRandom) else None
    return adapter.generator_hash(generator) if adapter is not None else None


def global_generators() -> dict[str, object]:
    return generators_of(adapters())


class Generators:
    def __init__(self) -> None:
        self.private: dict[str, Variable] = {}
        self.last: dict[str, str] = {}
        self.drawn: dict[str, set[str]] = {}

    def adopt(self, found: list[tuple[Variable, object]]) -> None:
        """A loader's own generators are left out: the order of the samples speaks for them."""
        known = set(map(id, global_generators().values()))
        for _, value in found:
            if is_a(value, torch.utils.data.DataLoader, torch.utils.data.Sampler):
                known.update(map(id, getattr(value, "__dict__", {}).values()))
        self.private = {v.name: v for v, value in found if id(value) not in known and state_of(value)}

    def read(self) -> dict[str, str]:
        generators = global_generators()
        for name, variable in self.private.items():
            generators[f"variable {name}" if name in generators else name] = variable.read()
        return {name: state for name, each in generators.items() if (state := state_of(each)) is not None}

    def mark(self, place: str | None) -> dict[str, str]:
        """Puts what was drawn since the last mark down to `place`, and returns the states."""
        states = self.read()
        moved = {name for name, state in states.items() if self.last.get(name, state) != state}
        if place is not None and moved:
            self.drawn.setdefault(place, set()).update(moved)
        self.last = states
        return states

    def take_draws(self) -> dict[str, list[str]]:
        drawn, self.drawn = self.drawn, {}
        return {place: sorted(names) for place, names in drawn.items()}
