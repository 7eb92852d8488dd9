"""The RNGs, and where in the loop each is drawn from."""

from __future__ import annotations

import array
import ctypes
import random
import sys
from typing import Any

import torch

from .digest import digest, flatten, hash_pieces, hash_text
from .heap_walk import Variable, is_a


def hash_words(words: bytes) -> str:
    buffer = ctypes.create_string_buffer(words, len(words))
    return str(hash_pieces(iter([(ctypes.addressof(buffer), len(words))])))


def numpy_state(state: Any) -> str:  # noqa: ANN401
    core = state.get("state")
    if state.get("bit_generator") == "MT19937":
        words = core["key"].tobytes()
    else:
        words = str(core.get("state") if isinstance(core, dict) else "").encode()
    return f"{hash_words(words)} {hash_text(repr(flatten(state)))[:8]}"


def state_of(generator: Any) -> str | None:  # noqa: ANN401
    """None if it is not a generator. This goes past the functions that the probe itself observes.

    The first hash is of the words that a checkpoint holds, so that the harness can find this RNG there.
    """
    numpy = sys.modules.get("numpy.random")
    if is_a(generator, torch.Generator):
        return str(digest(generator.get_state()))[-16:]
    if is_a(generator, random.Random) and not is_a(generator, random.SystemRandom):
        _, words, cached = random.Random.getstate(generator)
        twister = array.array("I", words[:-1]).tobytes()
        return f"{hash_words(twister)} {hash_text(repr((words[-1], cached)))[:8]}"
    if numpy is not None and is_a(generator, numpy.RandomState):
        return numpy_state(generator.get_state(legacy=False))
    if numpy is not None and is_a(generator, numpy.Generator):
        return numpy_state(generator.bit_generator.state)
    return None


def global_generators() -> dict[str, object]:
    generators: dict[str, object] = {"torch": torch.default_generator, "python": vars(random)["_inst"]}
    if "numpy.random" in sys.modules:
        generators["numpy"] = sys.modules["numpy.random"].mtrand._rand
    if torch.cuda.is_initialized():
        generators.update({f"cuda:{i}": each for i, each in enumerate(torch.cuda.default_generators)})
    return generators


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
