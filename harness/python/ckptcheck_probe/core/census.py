"""Listing all state that the script's frames and modules can reach: docs/verdicts.md.

A path is a scope and then names, with slashes between them: "main()/stopper/bad_epochs". The script's
globals have the scope "", a module's its name, and a library's running object "<Class>". An object is
listed under the first path that reaches it, and each other path to it has the value "@" and that path.
"""

from __future__ import annotations

import functools
import types
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from ..boot.seeds import is_untouched
from .adapter import SAMPLED, TRACED, Adapter, Shown, is_a
from .describe import CONTAINERS, NOT_A_LEAF, NUMBERS, Describer, items_of, kind_of, length_of
from .frames import is_users
from .hashing import hash_text
from .holders import UNREAD, is_a_holder
from .members import (
    ABSENT,
    CHAINS,
    FILES,
    RECORDS,
    Members,
    members_of,
    name_of_key,
    offset_of,
    owner_of,
    words_in_source,
)
from .scopes import Globals, is_a_plugin, loop_variables, scopes_around, scopes_of
from .unread import out_of_reach
from .wholes import Wholes

MOST_VALUES = 20_000
DEEPEST = 16
MOST_OPENED = 64  # a container with more items is one value
MOST_SEARCHED = 4096  # items of a container on the way to one path
MOST_COUNTERS = 4  # so is a list of more numbers than this
GENERATORS = "<rng>"
MAXLEN = vars(deque)["maxlen"]  # past any property of a subclass
OPENED = (types.GeneratorType, types.MethodType, functools.partial, Globals, *CHAINS)


def generators_of(adapters: list[Adapter]) -> Members:
    return {name: each for adapter in adapters for name, each in adapter.global_generators().items()}


def state_in(value: object, adapters: list[Adapter]) -> Members:
    members = members_of(value)
    for adapter in adapters:
        members = adapter.state_in(value, members)
    return {**members, **scopes_around(value)}


def is_internal(name: str) -> bool:
    """Python's own, or one that a compiler has put among the script's globals."""
    if name.startswith("__"):
        return name.endswith("__") or name not in words_in_source()
    return name.startswith((".", "_abc_"))


def is_opened(container: object) -> bool:
    if length_of(container) > MOST_OPENED or is_a(container, set, frozenset):
        return False
    items = items_of(container, MOST_OPENED)
    if is_a(container, dict):
        return all(name_of_key(key) is not None for key, _ in items)
    if all(type(each) in NUMBERS for each in items):
        return len(items) <= MOST_COUNTERS and not is_a(container, tuple)
    return not all(type(each) is str for each in items)


@dataclass
class Look:
    shown: dict[str, Shown] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)


class Census:
    """One look. It holds on to every value, so it must not outlive its use."""

    def __init__(self, frames: list[types.FrameType], adapters: list[Adapter]) -> None:
        self.adapters, self.describer = adapters, Describer(adapters)
        self.wholes = Wholes(self.describer)
        self.look = Look(left_out=out_of_reach(frames))
        self.values: dict[str, Any] = {}
        self.paths: dict[int, str] = {}
        self.shared: set[str] = set()
        self.traced = set().union(*(each.traced() for each in adapters))
        self.traced_paths = {path: how for each in adapters for path, how in each.traced_paths().items()}
        self.around_traced = {path.rsplit("/", up)[0] for path in self.traced_paths for up in range(DEEPEST)}
        self.classes: dict[int, str] = {}
        # The user's own state comes first, in case a library's is too much.
        self.own: deque[str] = deque()
        self.others: deque[str] = deque()
        self.loop_variables = loop_variables(frames)
        self.put_off: Members = {}

        for name, generator in generators_of(adapters).items():
            self.add(f"{GENERATORS}/{name}", generator)
            if is_untouched(name):
                self.look.shown[f"{GENERATORS}/{name}"] = "rng untouched"
        scopes = scopes_of(frames, adapters)
        for name, scope in scopes.items():
            if not name.startswith("<"):
                self.values[name] = scope
                self.own.append(name)
        self.walk()
        for name, scope in scopes.items():
            if name.startswith("<"):
                self.add(name, scope)
                self.walk()

    def walk(self) -> None:
        while self.own or self.others or self.put_off:
            if self.put_off and not self.own:
                for path, value in self.put_off.items():
                    self.add(path, value)
                self.put_off = {}
                continue
            path = (self.own or self.others).popleft()
            if len(self.values) >= MOST_VALUES or path.count("/") >= DEEPEST:
                self.look.left_out.append(path)
                continue
            try:
                for name, member in state_in(self.values[path], self.adapters).items():
                    if f"{path}/{name}" in self.loop_variables:
                        self.put_off[f"{path}/{name}"] = member
                    elif not is_internal(name):
                        self.add(f"{path}/{name}", member)
            except Exception:  # such as a container that another thread changes
                self.look.left_out.append(path)

    def add(self, path: str, value: object) -> None:
        if value is UNREAD:
            self.look.left_out.append(path)
            return
        try:
            shown = value if type(value) in (bool, float, type(None)) else self.describe(path, value)
        except Exception:  # such as a tensor whose bytes cannot be read
            shown = "value" + SAMPLED
        if shown is ABSENT:
            return
        if type(shown) is str and shown.endswith(SAMPLED):
            shown = self.wholes.complete(shown, value)
        self.look.shown[path], self.values[path] = shown, value  # type: ignore[assignment]
        if type(shown) is str and shown.endswith(SAMPLED):
            self.look.left_out.append(path)
        if (
            is_a(value, deque)
            and str(shown).startswith("list")
            and (most := MAXLEN.__get__(value)) is not None
        ):
            self.add(f"{path}/maxlen", most)

    def describe(self, path: str, value: Any) -> object:  # noqa: ANN401
        """ABSENT for code that holds no state of the user's."""
        if id(value) in self.traced:
            return TRACED
        if path in self.traced_paths and (traced := self.traced_paths[path](value)) is not None:
            return traced
        if (first := self.paths.get(id(value))) is not None:
            self.shared.add(first)
            # The trace shows a place, and says nothing of another that holds the same for now.
            if self.around_traced.isdisjoint((first, path)) or path.startswith(first + "/"):
                return "@" + first
        shown: object = self.describer.leaf(value)
        if shown is NOT_A_LEAF:
            shown = self.container(path, value) if is_a(value, *CONTAINERS) else self.holder(path, value)
        elif str(shown).startswith("rng ") and any(each.state_in(value, {}) for each in self.adapters):
            self.own.append(path)
        is_mutable = type(shown) is str and shown.startswith(
            ("tensor", "rng", "list", "dict", "set", "object")
        )
        if is_mutable and type(value) not in (tuple, frozenset):
            self.paths.setdefault(id(value), path)
        return shown

    def container(self, path: str, value: object) -> str:
        if not is_opened(value):
            return self.describer.whole(value)
        is_own = not self.others or self.own or path.count("/") == 1
        (self.own if is_own else self.others).append(path)
        keys = sorted(map(str, map(name_of_key, dict.keys(value)))) if is_a(value, dict) else []  # type: ignore[arg-type]
        return f"{kind_of(value)}[{length_of(value)}]" + (" " + hash_text(" ".join(keys)) if keys else "")

    def holder(self, path: str, value: Any) -> object:  # noqa: ANN401
        kind = type(value)
        if kind is types.FunctionType:
            # A library's decorator holds the user's function.
            if not is_users(value.__code__.co_filename) and "__wrapped__" not in vars(value):
                return f"function {value.__code__.co_name}"
            self.own.append(path)
            return f"object {value.__code__.co_name} user"
        if kind is types.ModuleType and is_a_plugin(value):
            return self.describe(path, Globals.of(vars(value)))
        if is_a(value, types.ModuleType) or (is_a(value, type) and owner_of(value) != "user"):
            return ABSENT
        if is_a(value, type) or kind in OPENED or kind.__name__ in RECORDS:
            self.own.append(path)
            return f"object {kind.__name__} user"
        if kind in FILES and offset_of(value) is not None:
            self.own.append(path)
            return "object file library - data"
        if not is_a_holder(value):
            if self.describer.hides_state(value) and self.is_near_the_script(path, kind):
                self.look.left_out.append(path)
        elif owner_of(kind) == "python" and self.is_near_the_script(path, kind):
            self.own.append(path)
            return f"object {kind.__name__} user"
        if owner_of(kind) in ("python", "probe"):
            return ABSENT
        (self.own if owner_of(kind) == "user" else self.others).append(path)
        if id(kind) not in self.classes:
            self.classes[id(kind)] = self.describe_class(kind)
        return self.classes[id(kind)]

    def is_near_the_script(self, path: str, kind: type) -> bool:
        """Whether the script holds it, or holds a library's object that it may be the native core of."""
        if "/" not in path:
            return False
        allowed = 1 if owner_of(kind) == "library" else 0  # objects of libraries in between
        while "/" in (path := path.rpartition("/")[0]) or path.startswith("<"):
            holder = self.values[path]
            owner = owner_of(type(holder))
            if type(holder) is types.FunctionType:
                return is_users(holder.__code__.co_filename)
            allowed -= owner == "library"
            if owner == "user" or allowed < 0:
                break
        return allowed >= 0

    def describe_class(self, kind: type) -> str:
        """As "object CLASS OWNER BASES COMPONENT". A base is a library's, written "package.Class"."""
        bases = [each for each in kind.__mro__ if owner_of(each) == "library"]
        names = ",".join(f"{each.__module__.partition('.')[0]}.{each.__name__}" for each in bases)
        component = next(filter(None, (each.component_of(kind) for each in self.adapters)), "")
        return f"object {kind.__name__.replace(' ', '')} {owner_of(kind)} {names or '-'} {component}".rstrip()


def find(path: str, scopes: dict[str, object], adapters: list[Adapter]) -> tuple[object, str, object]:
    """The owner, the name and the value at a path, each of which may be ABSENT. It lists nothing else."""
    scope, *names = path.split("/")
    if scope == GENERATORS:
        return ABSENT, names[0], generators_of(adapters).get(names[0], ABSENT)
    owner, value = ABSENT, scopes.get(scope, ABSENT)
    for name in names:
        owner = value
        if owner is ABSENT or (is_a(owner, *CONTAINERS) and length_of(owner) > MOST_SEARCHED):
            return ABSENT, name, ABSENT
        value = state_in(owner, adapters).get(name, ABSENT)
    return owner, names[-1] if names else "", value
