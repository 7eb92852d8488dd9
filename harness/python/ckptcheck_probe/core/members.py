"""What an object holds, and writing there. None of this runs the script's code."""

from __future__ import annotations

import collections
import ctypes
import functools
import gc
import io
import itertools
import operator
import os
import re
import sys
import threading
import types
from typing import Any

from ..boot.imports import file_of, is_ours
from ..boot.ownership import is_pythons
from .adapter import is_a
from .frames import is_users, locals_of, set_local, users_modules
from .hashing import hash_text
from .holders import fields_of_local, held_by, set_in

Members = dict[str, Any]
SEQUENCES = (list, tuple, collections.deque)
# Python's own iterators that hold others.
CHAINS = (enumerate, zip, map, filter, itertools.chain, itertools.islice, itertools.cycle)
EMPTY: tuple[Any, ...] = ([], (), range(0), {}, {}.values(), {}.items(), set(), collections.deque())
# These two ask their sequence for its length, which may run the script's code.
INDEXING = (type(iter(ctypes.create_string_buffer(0))), reversed)
POSITIONS = (
    *(type(iter(each)) for each in EMPTY),
    *INDEXING,
    type(reversed([])),
    itertools.count,
    itertools.repeat,
)
NAMESPACES = ("SimpleNamespace", "Namespace")
RECORDS = (
    *NAMESPACES,
    "UserDict",
    "UserList",
    "ChainMap",
    "Queue",
    "LifoQueue",
    "PriorityQueue",
    "partial",
    "TensorAttributes",
)
FILES = (io.BufferedReader, io.FileIO, io.TextIOWrapper)
ABSENT = object()


def sequence_type(value: object) -> Any:  # noqa: ANN401
    """The built-in class, whose methods the script cannot have replaced."""
    return next(kind for kind in SEQUENCES if is_a(value, kind))


@functools.cache
def words_in_source() -> frozenset[str]:
    words: set[str] = set()
    for file in filter(os.path.isfile, map(file_of, users_modules())):
        with open(file, encoding="utf-8", errors="replace") as source:
            words.update(re.findall(r"\w+", source.read()))
    return frozenset(words)


def name_of_key(key: object) -> str | None:
    """A key is shown only if the user's code spells it, since others may be their data."""
    if type(key) in (int, bool, type(None)):
        return str(key)
    if type(key) is not str:
        return None
    if key.isdigit() and key in words_in_source():
        return f"'{key}'"  # JSON turns the key 1 into this
    is_spelt = 0 < len(key) <= 40 and all(part in words_in_source() for part in key.split("/"))
    return (
        key.replace("/", "|")
        if is_spelt
        else "#" + hash_text(key.replace(os.environ.get("CKPTCHECK_OUT") or "\0", ""))[:8]
    )


@functools.lru_cache(maxsize=4096)
def home_of(module: str) -> str:
    """Whose code a module is: "user", "library", "probe", or "python" for Python's own."""
    file = file_of(sys.modules.get(module))
    if is_ours(file):
        return "probe"
    if module == "__main__" or is_users(file):
        return "user"
    return "python" if is_pythons(file) or module in sys.builtin_module_names else "library"


def owner_of(kind: type) -> str:
    module = type.__getattribute__(kind, "__module__")
    return home_of(module) if type(module) is str else "library"


def slots_of(kind: type) -> dict[str, Any]:
    members = (item for base in kind.__mro__ if "__slots__" in vars(base) for item in vars(base).items())
    return {name: slot for name, slot in members if type(slot) is types.MemberDescriptorType}


def dictionary_of(value: object) -> dict[str, Any] | None:
    if is_a(value, threading.local) and owner_of(type(value)) != "library":
        return fields_of_local(value)
    for base in type(value).__mro__:
        descriptor = vars(base).get("__dict__")
        if type(descriptor) in (types.GetSetDescriptorType, types.MemberDescriptorType):
            fields = descriptor.__get__(value)  # type: ignore[union-attr]
            return fields if is_a(fields, dict) else None
    return None


def name_of_field(owner: object, name: str) -> str:
    """An attribute may have been named after data too."""
    is_spelt = type(owner).__name__ not in NAMESPACES or all(
        part in words_in_source() for part in name.split("_") if part
    )
    return (
        name if name.isidentifier() and (is_spelt or name in words_in_source()) else "#" + hash_text(name)[:8]
    )


def fields_of(value: object) -> Members:
    fields = {key: each for key, each in list(dict.items(dictionary_of(value) or {})) if type(key) is str}
    for name, slot in slots_of(type(value)).items():
        try:
            fields[name] = slot.__get__(value)
        except AttributeError:
            continue  # it has not been set
    return fields


def cells_of(function: types.FunctionType) -> dict[str, types.CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or ()))


def defaults_of(function: types.FunctionType) -> Members:
    """Of its positional parameters, in their order."""
    code, defaults = function.__code__, function.__defaults__ or ()
    return dict(zip(code.co_varnames[code.co_argcount - len(defaults) : code.co_argcount], defaults))


def members_of_function(function: types.FunctionType) -> Members:
    members = dict(vars(function))
    for name, cell in cells_of(function).items():
        try:
            members[name] = cell.cell_contents
        except ValueError:
            continue  # it is still empty
    return {**defaults_of(function), **(function.__kwdefaults__ or {}), **members}


def offset_of(file: Any) -> int | None:  # noqa: ANN401
    """Of one of FILES that is only read, and that reads straight from the operating system."""
    try:
        raw = file.buffer if type(file) is io.TextIOWrapper else file
        raw = raw.raw if type(raw) is io.BufferedReader else raw
        return file.tell() if type(raw) is io.FileIO and not raw.writable() else None
    except (OSError, ValueError):  # a pipe, a closed file, or text that a `for` loop reads ahead
        return None


def position_of(iterator: Any) -> int:  # noqa: ANN401
    """Of one of POSITIONS. It grows by one for each item, from wherever it starts."""
    if type(iterator) in INDEXING:
        index: int = (*iterator.__reduce__(), -1)[2]
        return -index if type(iterator) is reversed else index
    if type(iterator) is not itertools.count:
        return -operator.length_hint(iterator)
    start, _, step = repr(iterator).removeprefix("count").strip("()").partition(", ")
    return int(float(start) / float(step or 1))


def iterators_in(value: object, named: Members) -> Members:
    """Those that no variable names, as in a `for` loop of a suspended generator."""
    known = set(map(id, named.values()))
    inner = [each for held in gc.get_referents(value) for each in (held if type(held) is tuple else [held])]
    found = [e for e in inner if type(e) in (*CHAINS, *POSITIONS, types.GeneratorType) and id(e) not in known]
    known.update(map(id, found))
    found += [
        e
        for e in inner
        if id(e) not in known and owner_of(type(e)) == "python" and hasattr(type(e), "__next__")
    ]
    return {f"<iterator {index + 1}>": each for index, each in enumerate(found)}


def named_items(items: list[object]) -> Members:
    """Objects of different classes go by those, since a resume may put callbacks into another order."""
    by_class = {type(each).__name__: each for each in items if owner_of(type(each)) != "python"}
    are_objects = all(
        dictionary_of(each) is not None and not hasattr(type(each), "shape") for each in by_class.values()
    )
    if len(by_class) == len(items) > 1 and are_objects:
        return by_class
    return {str(index): each for index, each in enumerate(items)}


def names_of_items(kind: type) -> tuple[str, ...]:
    """Of a named tuple."""
    if not issubclass(kind, tuple):
        return ()
    names = next((vars(base)["_fields"] for base in kind.__mro__ if "_fields" in vars(base)), ())
    return names if type(names) is tuple else ()


def members_of(value: Any) -> Members:  # noqa: ANN401
    """A container must be small, and a dictionary's keys must have names."""
    kind = type(value)
    if kind is types.FrameType:
        return locals_of(value)
    if kind is types.GeneratorType:
        variables = locals_of(value.gi_frame) if value.gi_frame is not None else {}
        return {**variables, **({} if value.gi_running else iterators_in(value, variables))}
    if kind is types.FunctionType:
        return members_of_function(value)
    if kind is types.MethodType:
        return {"self": value.__self__}
    if kind is functools.partial:
        return {"func": value.func, "args": value.args, "keywords": value.keywords}
    if kind in FILES:
        return {} if (offset := offset_of(value)) is None else {"offset": offset}
    if kind in CHAINS:
        return iterators_in(value, {})
    if is_a(value, type):
        fields = type.__getattribute__(value, "__dict__").items()
        return {k: v.__func__ if type(v) in (staticmethod, classmethod) else v for k, v in fields}
    if owner_of(kind) != "library" and (held := held_by(value)) is not None:
        return held
    if is_a(value, dict):
        items = {str(name_of_key(key)): each for key, each in list(dict.items(value))}
    elif names := names_of_items(kind):
        items = dict(zip(names, tuple.__iter__(value)))
    elif is_a(value, *SEQUENCES):
        items = named_items(list(sequence_type(value).__iter__(value)))
    else:
        return {name_of_field(value, name): each for name, each in fields_of(value).items()}
    return (
        items
        if kind in (dict, list, tuple)
        else {
            **{
                k: v
                for k, v in fields_of(value).items()
                if k.isidentifier() and dictionary_of(value) is not value
            },
            **items,
        }
    )


def assign(owner: Any, name: str, value: object) -> None:  # noqa: ANN401
    """Raises if that place cannot be written. ABSENT deletes an attribute."""
    kind = type(owner)
    keys = [key for key in dict.keys(owner) if name_of_key(key) == name] if is_a(owner, dict) else []
    if kind in (types.FrameType, types.GeneratorType) and not name.startswith("<"):
        set_local(owner if kind is types.FrameType else owner.gi_frame, name, value)
    elif kind is types.FunctionType and name in cells_of(owner):
        cells_of(owner)[name].cell_contents = value
    elif kind is types.FunctionType and name in defaults_of(owner) and value is not ABSENT:
        owner.__defaults__ = tuple({**defaults_of(owner), name: value}.values())
    elif kind is types.FunctionType and name in (owner.__kwdefaults__ or {}) and value is not ABSENT:
        owner.__kwdefaults__[name] = value
    elif kind in FILES and offset_of(owner) is not None:
        owner.seek(value)
    elif is_a(owner, type):
        type.__setattr__(owner, name, value)
    elif owner_of(kind) != "library" and held_by(owner) is not None and value is not ABSENT:
        set_in(owner, name, value)
    elif keys:
        dict.__setitem__(owner, keys[0], value)
    elif is_a(owner, *SEQUENCES) and name.isdigit():
        sequence_type(owner).__setitem__(owner, int(name), value)
    elif name in slots_of(kind):
        slots_of(kind)[name].__set__(owner, value)
    elif (fields := dictionary_of(owner)) is None or (kind is types.FunctionType and name not in fields):
        raise TypeError(f"{name} of a {kind.__name__} cannot be written")
    elif value is ABSENT:
        fields.pop(name, None)
    else:
        fields[next((key for key in fields if name_of_field(owner, key) == name), name)] = value
