"""Seeding a script that does not seed itself. Any seed that the script gives still wins."""

from __future__ import annotations

import contextlib
import functools
import sys
import zlib
from collections import Counter
from typing import Any

from ..core.output import rank_from_launcher
from . import seeds
from .file_events import own_calls
from .imports import when_imported
from .ownership import is_library


class Entropy:
    """Stands in for the system's entropy until training begins. A later draw is no state."""

    def __init__(self, seed: int) -> None:
        self.seed = zlib.crc32(f"{seed} {rank_from_launcher() or 0}".encode())
        self.requests: Counter[str] = Counter()

    def next_seed(self) -> int | None:
        from ..core.observer import observer

        if observer().trainer is not None and observer().run.updates > observer().first:
            return None
        # A fork and a fresh process agree on the script's own calls, and not on what imports asked for.
        place = " ".join(own_calls())
        self.requests[place] += 1
        return zlib.crc32(f"{self.seed} {place} {self.requests[place]}".encode())

    def serve_python(self) -> None:
        module = sys.modules["random"]
        seed = module.Random.seed

        def seed_from_outside(generator: object, a: object = None, version: int = 2) -> None:
            caller = sys._getframe(1)
            caller = (caller.f_back if caller.f_globals is vars(module) else None) or caller
            # Python's own generators name temporary files, which must stay unique.
            is_asked = a is None and not is_library(caller.f_code.co_filename)
            seed(generator, self.next_seed() if is_asked else a, version)

        module.Random.seed = seed_from_outside
        vars(module)["seed"] = module._inst.seed
        module.seed(self.seed)

    def serve_numpy(self) -> None:
        module = sys.modules["numpy.random"]
        module.seed(self.seed)
        randbits = module.bit_generator.randbits

        def bits_from_outside(count: int) -> Any:  # noqa: ANN401
            seed = self.next_seed()
            return randbits(count) if seed is None else seed

        module.bit_generator.randbits = bits_from_outside

    def serve_torch(self) -> None:
        sys.modules["torch"].manual_seed(self.seed)

    def serve(self, name: str) -> None:
        with contextlib.suppress(AttributeError):  # it may be the user's own module of that name
            getattr(self, "serve_" + name)()
        seeds.note(name)


def inject_seed(seed: int) -> None:
    entropy = Entropy(seed)
    for name, module in seeds.MODULES.items():
        when_imported(module, functools.partial(entropy.serve, name))
