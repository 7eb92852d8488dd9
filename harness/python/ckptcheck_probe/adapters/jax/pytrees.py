"""Finding the arrays in the script's variables. Unlike JAX's flattening, this runs none of its code."""

from __future__ import annotations

import dataclasses
import types
from collections.abc import Iterator
from typing import Any

from ...core.adapter import is_a
from ...core.describe import NUMBERS
from ...core.frames import locals_of
from ...core.members import ABSENT, fields_of, members_of, name_of_key, names_of_items, owner_of
from ...core.scopes import scopes_of
from .arrays import is_array

MOST_NODES = 50_000
MOST_ITEMS = 4096  # in one container
DEEPEST = 14
PYTREE_LIBRARIES = ("flax", "optax", "equinox", "haiku", "chex", "clu", "ml_collections")
# Flax keeps a value or a table under these names, which mean nothing to its user.
WRAPPERS = ("_raw_value", "raw_value", "_dict", "_mapping")
MACHINERY = ("_trace_state", "_var_metadata", "_pytree__state", "_pytree__nodes", "_object__state")

Address = tuple[object, ...]  # a scope, and then keys


def holds_state(value: object) -> bool:
    kind = type(value)
    if issubclass(kind, (type, types.ModuleType, types.FunctionType, str, bytes, int, float)):
        return False
    is_plain = kind is types.SimpleNamespace or dataclasses.is_dataclass(kind) or owner_of(kind) == "user"
    return is_plain or str(kind.__module__).partition(".")[0] in PYTREE_LIBRARIES


def children_of(value: Any) -> dict[Any, object]:  # noqa: ANN401
    """In the order in which the census names them."""
    if type(value) is types.FrameType:
        return locals_of(value)
    if is_a(value, dict):
        return dict(dict.items(value)) if dict.__len__(value) <= MOST_ITEMS else {}
    if is_a(value, list, tuple):
        kind: Any = list if is_a(value, list) else tuple
        items = kind.__getitem__(value, slice(MOST_ITEMS + 1))
        return dict(enumerate(items)) if len(items) <= MOST_ITEMS else {}
    return fields_of(value)


class Node:
    __slots__ = ("address", "parent", "value")

    def __init__(self, parent: Node | None, key: object, value: Any) -> None:  # noqa: ANN401
        self.parent, self.value = parent, value
        self.address: Address = (*parent.address, key) if parent is not None else (key,)

    def links(self) -> list[tuple[Node, Node]]:
        """Each holder with its member, from the scope down to here."""
        return [*self.parent.links(), (self.parent, self)] if self.parent is not None else []

    def names(self) -> list[str]:
        names = []
        for holder, member in self.links():
            key, fields = member.address[-1], names_of_items(type(holder.value))
            names.append(str(fields[key] if fields else key))  # type: ignore[call-overload]
        return [each for each in names if each not in WRAPPERS]

    def current(self) -> object:
        """What its place holds now, which may be ABSENT."""
        value = self.links()[0][0].value
        for key in self.address[1:]:
            value = children_of(value).get(key, ABSENT) if value is not ABSENT else ABSENT
        return value

    def path(self) -> str:
        """As the census has it."""
        names = [str(self.address[0])]
        for holder, member in self.links():
            key: Any = member.address[-1]
            if is_a(holder.value, dict):
                key = name_of_key(key)
            elif is_a(holder.value, list, tuple):
                key = list(members_of(holder.value))[key - len(children_of(holder.value))]
            names.append(str(key))
        return "/".join(names)


def arrays_in(scopes: dict[str, object]) -> Iterator[Node]:
    """An array that several variables hold is given once for each."""
    room = MOST_NODES

    def walk(node: Node, around: tuple[int, ...]) -> Iterator[Node]:
        nonlocal room
        for key, value in children_of(node.value).items():
            if type(value) in NUMBERS or key in MACHINERY or (type(key) is str and key.startswith("__")):
                continue
            if (room := room - 1) < 0:
                return
            if is_array(value):
                yield Node(node, key, value)
            elif len(around) < DEEPEST and id(value) not in around:
                if is_a(value, dict, list, tuple) or holds_state(value):
                    yield from walk(Node(node, key, value), (*around, id(value)))

    for name, scope in scopes.items():
        if not name.startswith("<") or holds_state(scope):
            room = MOST_NODES
            yield from walk(Node(None, name, scope), ())


def arrays_of(frames: list[types.FrameType]) -> dict[Address, Node]:
    return {node.address: node for node in arrays_in(scopes_of(frames))}
