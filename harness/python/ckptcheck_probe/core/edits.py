"""Copying and changing live values. No string and no path is ever copied or changed."""

from __future__ import annotations

import array
import collections
import copy
import enum
import inspect
import itertools
import types
from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any

from .adapter import Adapter, is_a
from .census import find
from .describe import CONTAINERS, NUMBERS, Describer, is_record
from .frames import running_frames
from .members import ABSENT, POSITIONS, SEQUENCES, assign, fields_of, members_of, position_of, sequence_type
from .scopes import scopes_of

MOST_ITEMS = 200_000  # in one value
DEEPEST = 8
Change = Callable[[Any, bool], Any]


@dataclass
class GeneratorState:
    state: object


@dataclass
class Position:
    index: int


def wild(turn: int) -> Change:
    """By turns huge and tiny. It is never zero or negative, which would only crash a division or a root."""
    return lambda numbers, whole: (numbers == numbers) * (
        10**6 + turn if turn % 2 == 0 else 1 if whole else 1e-6
    )


def gentle(turn: int) -> Change:
    return lambda numbers, whole: numbers + 1 if whole else numbers * (1.25 if turn % 2 == 0 else 0.75) + 1e-3


def rebuilt(value: Any, convert: Callable[[Any], object]) -> object:  # noqa: ANN401
    """A container or a record like this one, with each of its members converted."""
    if is_a(value, tuple):
        return tuple.__new__(type(value), map(convert, value))
    if is_a(value, set, frozenset):
        return type(value)(map(convert, value))
    if any("__del__" in vars(base) for base in type(value).__mro__):
        raise TypeError("a copy of it would clean up after the original")
    fields = {name: convert(each) for name, each in fields_of(value).items()}
    if is_a(value, dict):
        items: Any = [(key, convert(each)) for key, each in dict.items(value)]
        base: Any = collections.OrderedDict if is_a(value, collections.OrderedDict) else dict
        twin = base.__new__(type(value))
        for key, each in items:
            base.__setitem__(twin, key, each)
        if is_a(value, collections.defaultdict):
            twin.default_factory = value.default_factory
    elif is_a(value, *SEQUENCES):
        base = sequence_type(value)
        items = list(map(convert, base.__iter__(value)))
        twin = base.__new__(type(value))
        base.__init__(twin, items, *([] if base is list else [value.maxlen]))
    else:
        twin = (
            types.SimpleNamespace() if type(value) is types.SimpleNamespace else object.__new__(type(value))
        )
    for name, each in fields.items():
        assign(twin, name, each)
    return twin


def is_a_pytree(value: object) -> bool:
    """Whether it is of a kind that functional code replaces, and does not change."""
    is_frozen = getattr(getattr(type(value), "__dataclass_params__", None), "frozen", False)
    return is_frozen or type(value) in (dict, list) or type(value).__name__ == "FrozenDict"


def with_member(holder: Any, name: str, value: object) -> object:  # noqa: ANN401
    if is_a(holder, tuple):
        return tuple.__new__(type(holder), {**members_of(holder), name: value}.values())
    twin = copy.copy(holder) if is_a(holder, dict, list) else rebuilt(holder, lambda member: member)
    assign(twin, name, value)
    return twin


class Editor:
    """It serves one moment of the run."""

    def __init__(self, adapters: list[Adapter]) -> None:
        self.adapters, self.describer = adapters, Describer(adapters)
        self.scopes = scopes_of(running_frames(), adapters)
        self.items = self.size = 0

    def find(self, path: str) -> tuple[object, str, object]:
        return find(path, self.scopes, self.adapters)

    def is_data(self, value: object) -> bool:
        return is_a(value, *CONTAINERS) or (is_record(value) and not callable(value))

    def copy(self, value: object, most_bytes: int) -> object:
        """Raises if it is not plain data, holds a string, or is too large."""
        self.items = self.size = 0
        if (adapter := self.describer.generator_adapter(value)) is not None:
            return GeneratorState(adapter.generator_state(value))
        if type(value) in POSITIONS:
            return Position(position_of(value))

        def copied(each: object, depth: int) -> object:
            self.items += 1
            if type(each) in NUMBERS or is_a(each, enum.Enum):
                return each
            if type(each) is array.array and each.typecode not in "uw" and len(each) <= MOST_ITEMS:
                return each[:]
            adapter = self.describer.array_adapter(each)
            self.size += adapter.size_of(each) if adapter is not None else 0
            if self.items > MOST_ITEMS or self.size > most_bytes or depth > DEEPEST:
                raise ValueError("it is too large")
            if adapter is not None:
                return adapter.copy_of(each)
            if is_a(each, str) or not self.is_data(each):
                raise TypeError("it is not plain data")
            return rebuilt(each, lambda member: copied(member, depth + 1))

        return copied(value, 0)

    def put(self, path: str, value: object, is_kept: Callable[[str], bool]) -> None:
        """A holder that is a pytree is made anew, unless it `is_kept`, since another name may share it."""
        owner, name, _ = self.find(path)
        holder = path.rpartition("/")[0]
        if is_a(owner, tuple) or ("/" in holder and is_a_pytree(owner) and not is_kept(holder)):
            self.put(holder, with_member(owner, name, value), is_kept)
        else:
            assign(owner, name, value)

    def restore(self, path: str, value: Any, shared: Container[str] = ()) -> None:  # noqa: ANN401
        """A value with several names is overwritten in place. Any other may be a view, and is replaced."""
        found: tuple[Any, str, Any] = self.find(path)
        (owner, name, live), is_shared = found, path in shared
        if name == "maxlen" and is_a(owner, collections.deque, list):
            self.put(path.rpartition("/")[0], collections.deque(owner, value), lambda _: True)
        elif isinstance(value, GeneratorState):
            self.generator_adapter(live).set_generator(live, value.state)
        elif isinstance(value, Position):
            collections.deque(itertools.islice(live, value.index - position_of(live)), maxlen=0)
        elif any(each.copy_into(live, value, is_shared) for each in self.adapters):
            pass
        elif is_shared and type(live) is type(value) and is_a(live, dict, set, list, collections.deque):
            live.clear()
            live.update(value) if is_a(live, dict, set) else live.extend(value)
        elif self.describer.array_adapter(value) and any(each.is_functional for each in self.adapters):
            self.put(path, value, shared.__contains__)
        else:
            self.put(path, value, lambda _: True)

    def start_generator(self, path: str) -> None:
        """One that has not begun has neither variables nor a position to restore."""
        owner: Any = self.find(path)[0]
        if type(owner) is types.GeneratorType and inspect.getgeneratorstate(owner) == inspect.GEN_CREATED:
            next(owner)

    def holds_a_string(self, value: Any, depth: int = DEEPEST) -> bool:  # noqa: ANN401
        if not self.is_data(value) or is_a(value, str):
            return str(self.describer.leaf(value)).startswith(("string", "launch"))
        members = (
            value.values()
            if is_a(value, dict)
            else value
            if is_a(value, *CONTAINERS)
            else fields_of(value).values()
        )
        return depth == 0 or any(self.holds_a_string(each, depth - 1) for each in members)

    def generator_adapter(self, value: object) -> Adapter:
        if (adapter := self.describer.generator_adapter(value)) is None:
            raise TypeError("it is not an RNG")
        return adapter

    def changed(self, value: Any, change: Change, turn: int, depth: int = 0) -> object:  # noqa: ANN401
        """`items` counts the numbers and arrays that were changed."""
        adapter = self.describer.array_adapter(value)
        if type(value) in (bool, int, float) or adapter is not None:
            self.items += 1
            if adapter is not None:
                return adapter.perturbed(value, change)
            return turn % 2 == 0 if type(value) is bool else type(value)(change(value, type(value) is int))
        if (
            is_a(value, str, enum.Enum)
            or not self.is_data(value)
            or depth > DEEPEST
            or self.items > MOST_ITEMS
        ):
            return value
        return rebuilt(value, lambda member: self.changed(member, change, turn, depth + 1))

    def perturb(self, path: str, change: Change, turn: int) -> bool:
        """False if it holds nothing that can be changed."""
        value = self.find(path)[2]
        if (adapter := self.describer.generator_adapter(value)) is not None:
            adapter.reseed(value, 7919 + turn)
            return True
        self.items = 0
        other = self.changed(value, change, turn) if value is not ABSENT else value
        if self.items > 0:
            variable = "/".join(path.split("/")[:2])
            self.restore(path, other, {path} if is_a(value, *CONTAINERS) else {variable} - {path})
        return self.items > 0
