"""Reading and writing the variables of running functions, and finding the user's modules."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections import Counter
from types import FrameType, ModuleType
from typing import Any

from ..boot.imports import file_of, is_ours
from ..boot.ownership import is_library


def is_users(file: str) -> bool:
    return bool(file) and not file.startswith("<") and not is_library(file)


def running_frames() -> list[FrameType]:
    """From the outermost, without the probe's own."""
    frames: list[FrameType] = []
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if not is_ours(frame.f_code.co_filename):
            frames.append(frame)
        frame = frame.f_back
    return frames[::-1]


def scopes_by_frame(frames: list[FrameType]) -> dict[FrameType, str]:
    """Of the user's running functions: "train()", and "train#2()" for one of that name that it has called."""
    scopes: dict[FrameType, str] = {}
    counts: Counter[str] = Counter()
    for frame in (each for each in frames if is_users(each.f_code.co_filename)):
        name = frame.f_code.co_name
        counts[name] += 1
        scopes[frame] = (
            "" if name == "<module>" else f"{name}()" if counts[name] == 1 else f"{name}#{counts[name]}()"
        )
    return scopes


def call_site() -> tuple[tuple[str, int], ...]:
    """The lines of the user's code that led here."""
    return tuple(
        (f.f_code.co_filename, f.f_lineno) for f in running_frames() if is_users(f.f_code.co_filename)
    )


def users_modules() -> list[ModuleType]:
    """The script first."""
    return modules_beside(sys.modules["__main__"], len(sys.modules))


@functools.lru_cache(maxsize=1)
def modules_beside(main: ModuleType, _count: int) -> list[ModuleType]:
    """They are looked for again only after an import."""
    files = ((file_of(each), each) for each in list(sys.modules.values()) if each is not main)
    return [main, *(module for _, module in sorted((f for f in files if is_users(f[0])), key=lambda f: f[0]))]


def locals_of(frame: FrameType) -> dict[str, Any]:
    snapshot = frame.f_locals
    variables = dict(snapshot)
    # Before Python 3.13 the frame keeps this snapshot, which would keep old values and open files alive.
    is_unshared = sys.getrefcount(snapshot) <= 3 and snapshot is not frame.f_globals
    is_function = frame.f_code.co_flags & 1  # CO_OPTIMIZED
    if type(snapshot) is dict and is_function and is_unshared and sys.gettrace() is None:
        snapshot.clear()
    return variables


def set_local(frame: FrameType, name: str, value: object) -> None:
    frame.f_locals[name] = value
    if sys.version_info < (3, 13):
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))
