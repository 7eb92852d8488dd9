"""Clocks that run fast for the script's own code, in the one control that shows which values are times."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from typing import Any

from .ownership import is_library

SPEED = 3
JUMP = 1.37  # seconds for each reading, so that even a short interval changes in whole seconds


class Lead:
    """How far the script's clocks are ahead. Libraries keep the true time, since they wait by it."""

    def __init__(self) -> None:
        self.monotonic = time.monotonic
        self.start = self.monotonic()
        self.readings = 0

    def seconds(self) -> float:
        if is_library(sys._getframe(2).f_code.co_filename):
            return 0
        self.readings += 1
        return (SPEED - 1) * (self.monotonic() - self.start) + JUMP * self.readings


class Clock:
    """An object and not a function, so that a class which holds it does not bind it, as with a built-in."""

    def __init__(self, read: Callable[[], Any], lead: Lead, in_nanoseconds: bool) -> None:
        self.read, self.lead, self.in_nanoseconds = read, lead, in_nanoseconds
        self.__name__ = read.__name__

    def __call__(self) -> Any:  # noqa: ANN401
        seconds = self.lead.seconds()
        return self.read() + (int(seconds * 1e9) if self.in_nanoseconds else seconds)

    def __reduce__(self) -> str:
        return self.__name__


def hasten_datetime(lead: Lead) -> None:
    """A subclass would change what is pickled, so this goes past the type's protection."""
    import ctypes
    import datetime
    import gc

    methods = gc.get_referents(vars(datetime.datetime))[0]

    def hastened(read: Any) -> Any:  # noqa: ANN401
        def now(kind: type, /, *args: object, **kwargs: object) -> object:
            return read(kind, *args, **kwargs) + datetime.timedelta(seconds=lead.seconds())

        return classmethod(now)

    for name in {"now", "utcnow"} & set(methods):
        methods[name] = hastened(methods[name])
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(datetime.datetime))


def hasten_clocks() -> None:
    lead = Lead()
    for name in ("time", "monotonic", "perf_counter", "process_time"):
        for suffix in ("", "_ns"):
            clock = Clock(getattr(time, name + suffix), lead, bool(suffix))
            clock.__module__ = "time"
            setattr(time, name + suffix, clock)
    hasten_datetime(lead)
