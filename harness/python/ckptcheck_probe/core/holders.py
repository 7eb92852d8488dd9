"""Python's own objects that hold a script's state where no attribute shows it."""

from __future__ import annotations

import contextvars
import ctypes
import functools
import gc
import itertools
import threading
import types
from typing import Any

from .adapter import is_a
from .frames import is_users
from .hashing import hash_text

BOUND = (types.BuiltinMethodType, types.MethodWrapperType)
CACHED: Any = functools._lru_cache_wrapper
HOLDERS = (*BOUND, CACHED, contextvars.ContextVar, ctypes._SimpleCData, ctypes.Array)
NUMBER_CODES = frozenset("bBhHiIlLqQfd?")  # of ctypes, without its pointers and its text
MOST_RESULTS = 4  # a cache with more is not there to hand out one object
MOST_NUMBERS = 20_000
VALUES = (bool, int, float, str, bytes, type(None))
UNREAD = object()  # stands for what there is too much of


def unlocked(value: Any) -> Any:  # noqa: ANN401
    """What a Value or an Array of multiprocessing shares. Anything else stays as it is."""
    is_shared = type(value).__name__ in ("Synchronized", "SynchronizedArray")
    return value._obj if is_shared and type(value).__module__ == "multiprocessing.sharedctypes" else value


def may_change(result: Any) -> bool:  # noqa: ANN401
    """A script does not change an array that a cache has handed out."""
    if type(result) is tuple:
        return any(map(may_change, result[:MOST_RESULTS]))
    return not is_a(result, *VALUES, frozenset) and not hasattr(type(result), "shape")


def results_of(cached: Any) -> dict[str, object]:  # noqa: ANN401
    """By their arguments, since a resume may ask for them in another order."""
    held = gc.get_referents(cached)
    cache = next(each for each in reversed(held) if type(each) is dict and each is not vars(cached))
    pairs: Any = cache.items()
    if cached.cache_info().maxsize is not None:  # its linked list shows each result after its key
        keys = set(map(id, itertools.islice(cache, MOST_RESULTS + 1)))
        pairs = (pair for pair in zip(held, held[1:]) if id(pair[0]) in keys)
    results: dict[str, object] = {}
    for key, result in (each for each in itertools.islice(pairs, MOST_RESULTS + 1) if may_change(each[1])):
        arguments = [each for each in (key if is_a(key, tuple, list) else [key]) if type(each) in VALUES]
        name = f"<result {hash_text(repr(arguments))[:4]}>" if arguments else "<result>"
        if len(cache) > MOST_RESULTS or name in results:
            return {"<results>": UNREAD}
        results[name] = result
    return results


def fields_of_local(local: object) -> dict[str, Any] | None:
    """Those of the thread that made it. Asking the object itself might run its `__init__`."""
    tables = (each for each in gc.get_referents(local) if type(each) is dict)
    return next((v for table in tables for k, v in list(table.items()) if type(k) is not str), None)


def is_a_holder(value: object) -> bool:
    return is_a(value, threading.local) or held_by(value) is not None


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
        return {"<function>": function, **results_of(value)}
    if is_a(value, contextvars.ContextVar):
        try:
            return {"value": value.get()}
        except LookupError:
            return {}
    if is_a(value, ctypes.Array):
        is_listed = getattr(value._type_, "_type_", "") in NUMBER_CODES and len(value) <= MOST_NUMBERS
        return {"items": tuple(value) if is_listed else UNREAD}
    return {"value": value.value} if value._type_ in NUMBER_CODES else None


def set_in(holder: Any, name: str, value: Any) -> None:  # noqa: ANN401
    """Raises if that place cannot be written."""
    holder = unlocked(holder)
    if is_a(holder, *BOUND, CACHED):
        raise TypeError(f"{name} of a {type(holder).__name__} cannot be written")
    if is_a(holder, contextvars.ContextVar):
        holder.set(value)
    elif is_a(holder, ctypes.Array):
        holder[:] = value
    else:
        holder.value = value
