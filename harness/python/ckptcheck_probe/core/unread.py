"""Telling where state may lie that the census cannot read. Each doubt costs only a longer run."""

from __future__ import annotations

import io
import sys
import threading
from types import FrameType
from typing import Any

from ..boot.ownership import FRAMEWORKS, package_of
from .adapter import is_a
from .frames import is_users
from .lines import loops_around
from .members import owner_of

# Python's modules whose objects set a script up or keep it in order, and hold nothing that it trains with.
STATELESS = frozenset(
    "__future__ _abc _frozen_importlib _frozen_importlib_external _struct _thread abc argparse builtins "
    "concurrent contextlib dataclasses functools logging operator os string subprocess tempfile types typing "
    "warnings".split()
)
LOCKS = ("Condition", "Semaphore", "BoundedSemaphore", "Barrier", "Lock", "RLock", "Thread")
PYTHONS_FIELDS = frozenset({"__slots__", "__dict__", "__weakref__"})


def has_native_fields(kind: type) -> bool:
    bases: Any = kind.__mro__[:-1]
    return any(
        each.__basicsize__ > each.__base__.__basicsize__ and PYTHONS_FIELDS.isdisjoint(vars(each))
        for each in bases
    )


def hides_state(value: Any) -> bool:  # noqa: ANN401
    """Of an object that is neither a leaf nor a container, and that the census has no way to open."""
    kind: Any = type(value)
    owner = owner_of(kind)
    if owner == "python" and is_a(value, io.IOBase):
        return not value.closed and value.readable() and value is not sys.stdin
    if owner == "python" and hasattr(kind, "__next__"):
        return True
    # What has a hash of its own, such as a pattern or a UUID, does not change.
    if owner == "probe" or kind.__hash__ not in (None, object.__hash__):
        return False
    if owner == "python":
        return kind.__module__.partition(".")[0] not in STATELESS and kind.__name__ not in LOCKS
    return has_native_fields(kind) and not callable(value)


def runs_users_code(frame: FrameType | None) -> bool:
    while frame is not None and not is_users(frame.f_code.co_filename):
        frame = frame.f_back
    return frame is not None


def trainers_in(frames: list[FrameType]) -> set[str]:
    """The libraries that the probe does not know, and that run a loop inside the user's innermost one."""
    names: set[str] = set()
    for frame in frames:
        file = frame.f_code.co_filename
        if is_users(file):
            names = set() if loops_around(frame) else names
        elif (name := package_of(file)) and name not in FRAMEWORKS and loops_around(frame):
            names.add(name)
    return names


def out_of_reach(frames: list[FrameType]) -> list[str]:
    """The places in use to which no variable leads."""
    own = (threading.get_ident(), threading.main_thread().ident)
    places = {
        "<other threads>": any(
            runs_users_code(f) for id_, f in sys._current_frames().items() if id_ not in own
        ),
        "<worker processes>": getattr(sys.modules.get("multiprocessing.process"), "_children", None),
        **{f"<the variables of {name}>": True for name in sorted(trainers_in(frames))},
    }
    return [name for name, is_used in places.items() if is_used]
