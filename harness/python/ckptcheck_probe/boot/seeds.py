"""Whether a library's global RNG is as its import left it, so that it was never seeded or drawn from."""

from __future__ import annotations

import contextlib
import functools
import sys

from .imports import when_imported

MODULES = {"python": "random", "numpy": "numpy.random", "torch": "torch"}
initial: dict[str, int] = {}


def fingerprint(name: str) -> int:
    module = sys.modules[MODULES[name]]
    if name == "python":
        return hash(vars(module)["_inst"].getstate()[1])
    if name == "numpy":
        _, words, position, *_ = module.mtrand._rand.get_state()
        return hash((words.tobytes(), position))
    return hash(tuple(module.default_generator.get_state().tolist()))


def note(name: str) -> None:
    with contextlib.suppress(Exception):  # it may be the user's own module of that name
        initial[name] = fingerprint(name)


def note_all() -> None:
    for name in MODULES:
        note(name)


def watch_imports() -> None:
    for name, module in MODULES.items():
        when_imported(module, functools.partial(note, name))


def is_untouched(name: str) -> bool:
    return name in initial and initial[name] == fingerprint(name)
