"""Python's own objects that hold a script's state where no attribute shows it."""

from __future__ import annotations

import contextvars
import ctypes
import functools
import gc
import threading
import types
from typing import Any

from .adapter import is_a
from .frames import is_users

BOUND = (types.BuiltinMethodType, types.MethodWrapperType)
CACHED: Any = functools._lru_cache_wrapper
HOLDERS = (*BOUND, CACHED, contextvars.ContextVar, threading.local, ctypes._SimpleCData, ctypes.Array)
NUMBER_CODES = frozenset("bBhHiIlLqQfd?")  # of ctypes, without its pointers and its text
MOST_RESULTS = 4  # a cache with more is not there to hand out one object
VALUES = (bool, int, float, str, bytes, tuple, frozenset, type(None))


def unlocked(value: Any) -> Any:  # noqa: ANN401
    """What a Value or an Array of multiprocessing shares. Anything else stays as it is."""
    is_shared = type(value).__name__ in ("Synchronized", "SynchronizedArray")
    return value._obj if is_shared and type(value).__module__ == "multiprocessing.sharedctypes" else value


def results_of(cached: Any) -> list[object]:  # noqa: ANN401
    held = gc.get_referents(cached)
    cache = next(each for each in reversed(held) if type(each) is dict and each is not vars(cached))
    if len(cache) > MOST_RESULTS:
        return []
    # A cache of limited size has its results in a linked list, which shows each one after its key.
    is_limited = cached.cache_info().maxsize is not None
    keys = set(map(id, cache))
    return [b for a, b in zip(held, held[1:]) if id(a) in keys] if is_limited else list(cache.values())


def dictionaries_of(local: threading.local) -> list[dict[str, Any]]:
    """One for each thread. Asking the object itself might run its `__init__`."""
    tables = (each for each in gc.get_referents(local) if type(each) is dict)
    return [each for table in tables for key, each in list(table.items()) if type(key) is not str]


def held_by(value: Any) -> dict[str, Any] | None:  # noqa: ANN401
    """None if it is no such object, or holds nothing that can be shown."""
    value = unlocked(value)
    if not is_a(value, *HOLDERS):
        return None
    if is_a(value, *BOUND):
        is_plain = value.__self__ is None or is_a(value.__self__, types.ModuleType, type)
        return None if is_plain else {"self": value.__self__}
    if is_a(value, CACHED):
        function = vars(value).get("__wrapped__")
        if type(function) is not types.FunctionType or not is_users(function.__code__.co_filename):
            return None
        results = (e for e in results_of(value) if not is_a(e, *VALUES) and not hasattr(type(e), "shape"))
        return {"<function>": function, **{f"<result {i + 1}>": each for i, each in enumerate(results)}}
    if is_a(value, contextvars.ContextVar):
        try:
            return {"value": value.get()}
        except LookupError:
            return {}
    if is_a(value, threading.local):
        first, *others = dictionaries_of(value) or [{}]
        return {**first, **{f"<thread {i + 2}>": each for i, each in enumerate(others)}}
    if is_a(value, ctypes.Array):
        return {"items": tuple(value)} if getattr(value._type_, "_type_", "") in NUMBER_CODES else None
    return {"value": value.value} if value._type_ in NUMBER_CODES else None


def set_in(holder: Any, name: str, value: Any) -> None:  # noqa: ANN401
    """Raises if that place cannot be written."""
    holder = unlocked(holder)
    if is_a(holder, *BOUND, CACHED) or name.startswith("<"):
        raise TypeError(f"{name} of a {type(holder).__name__} cannot be written")
    if is_a(holder, contextvars.ContextVar):
        holder.set(value)
    elif is_a(holder, threading.local):
        dictionaries_of(holder)[0][name] = value
    elif is_a(holder, ctypes.Array):
        holder[:] = value
    else:
        holder.value = value
