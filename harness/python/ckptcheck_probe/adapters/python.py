"""Python's own RNG."""

from __future__ import annotations

import array
import random
from typing import Any

from ..core.adapter import Adapter
from ..core.hashing import hash_bytes, hash_text


class Python(Adapter):
    def generators(self) -> tuple[type, ...]:
        return (random.Random,)

    def global_generators(self) -> dict[str, object]:
        return {"python": vars(random)["_inst"]}

    def generator_state(self, generator: random.Random) -> object:
        return random.Random.getstate(generator)

    def generator_hash(self, generator: random.Random) -> str:
        _, words, cached = random.Random.getstate(generator)
        twister = array.array("I", words[:-1]).tobytes()
        return f"{hash_bytes(twister)} {hash_text(repr((words[-1], cached)))[:8]}"

    def set_generator(self, generator: random.Random, state: tuple[Any, ...]) -> None:
        random.Random.setstate(generator, state)

    def reseed(self, generator: random.Random, seed: int) -> None:
        random.Random.seed(generator, seed)


ADAPTER = Python()
