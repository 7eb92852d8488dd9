"""The user's generators that only a running `for` loop holds. Python does not show a loop's iterator."""

from __future__ import annotations

import gc
import weakref
from types import FrameType, GeneratorType
from typing import Any

from .frames import is_users
from .lines import Loop, loops_around
from .members import words_in_source

known: list[weakref.ref[Any]] = []
searched: set[Loop] = set()


def suspended_generators(frames: list[FrameType]) -> dict[str, object]:
    """By name. A search reads every object, so it is made only for a new loop or after one has ended."""
    if "yield" not in words_in_source():
        return {}
    own = (frame for frame in frames if is_users(frame.f_code.co_filename))
    begun = {loop for frame in own for loop in loops_around(frame) if loop.header != frame.f_lineno}
    if not begun <= searched or any(each() is None for each in known):
        searched.update(begun)
        alive = (each for each in gc.get_objects() if type(each) is GeneratorType)
        known[:] = [weakref.ref(each) for each in alive if is_users(each.gi_code.co_filename)]
    found: dict[str, list[object]] = {}
    for each in filter(None, (reference() for reference in known)):
        if each.gi_frame is not None and not each.gi_running and each.__name__ != "<genexpr>":
            found.setdefault(each.__qualname__.rpartition("<locals>.")[2], []).append(each)
    # Several of one function could not be paired with those of another run.
    return {name: alike[0] for name, alike in found.items() if len(alike) == 1}
