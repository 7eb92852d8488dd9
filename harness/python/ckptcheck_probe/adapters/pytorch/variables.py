"""Finding the objects that no hook announces, by following the script's variables."""

from __future__ import annotations

import itertools
import types
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from ...core.adapter import is_a
from ...core.frames import locals_of, running_frames, users_modules

DEPTH = 5
MOST_ITEMS = 40  # of one list; a dictionary or an object may have ten times as many
MOST_OBJECTS = 50_000
LEAVES = (str, bytes, int, float, type(None), type, types.ModuleType, types.FunctionType, torch.Tensor)


def fields_of(value: object) -> dict[str, Any]:
    try:
        fields = object.__getattribute__(value, "__dict__")
    except (AttributeError, TypeError):
        return {}
    return fields if isinstance(fields, dict) else {}


def submodules_of(value: object) -> dict[str, Any]:
    """TorchScript keeps them in something that is not quite a dictionary."""
    held = fields_of(value).get("_modules")
    return dict(held.items()) if hasattr(held, "items") else {}  # type: ignore[union-attr]


def children_of(value: Any) -> Mapping[Any, object]:  # noqa: ANN401
    """Reading these runs none of the script's code."""
    if is_a(value, types.FrameType):
        return locals_of(value)
    if is_a(value, types.GeneratorType):
        return locals_of(value.gi_frame) if value.gi_frame is not None else {}
    if is_a(value, dict):
        return dict(itertools.islice(dict.items(value), 10 * MOST_ITEMS))
    if type(value) in (list, tuple, deque):
        return dict(enumerate(itertools.islice(value, MOST_ITEMS)))
    fields = fields_of(value)
    if is_a(value, torch.nn.Module):
        return {**submodules_of(value), **{k: v for k, v in fields.items() if k not in MODULE_FIELDS}}
    return {} if is_a(value, torch.optim.Optimizer) and "state" in fields else fields


MODULE_FIELDS = frozenset(vars(torch.nn.Module()))


class Scopes:
    """The functions that were running when last noted. One that has returned since keeps its variables."""

    def __init__(self) -> None:
        self.frames: dict[types.CodeType, types.FrameType] = {}

    def note(self, forget_others: bool) -> None:
        running = [each for each in running_frames() if each.f_code.co_name != "<module>"]
        self.frames = {**({} if forget_others else self.frames), **{each.f_code: each for each in running}}

    def all(self) -> list[object]:
        """The script's globals, then the functions from the outermost, then the script's other modules."""
        main, *own = users_modules()
        return [main, *self.frames, *own]

    def variables(self, scope: object) -> Mapping[Any, object]:
        return children_of(self.frames.get(scope) if isinstance(scope, types.CodeType) else scope)


@dataclass(frozen=True)
class Variable:
    """A way to an object. It is followed anew each time, since the script may assign another."""

    scopes: Scopes
    scope: object  # a module, or a function's code
    path: tuple[Any, ...]

    @property
    def name(self) -> str:
        return ".".join(map(str, self.path))

    def read(self) -> Any:  # noqa: ANN401
        value = self.scopes.variables(self.scope).get(self.path[0])
        for key in self.path[1:]:
            value = children_of(value).get(key)
        return value


def search(scopes: Scopes) -> Iterator[tuple[Variable, object]]:
    """Each object once. The variable that was assigned first names it, so a later alias changes no name."""
    depths: dict[int, int] = {}
    kept = []  # so that no id is used twice
    for scope in scopes.all():
        for first, start in list(scopes.variables(scope).items()):
            queue: deque[tuple[tuple[Any, ...], object, int]] = deque([((first,), start, DEPTH)])
            while queue and len(depths) < MOST_OBJECTS:
                path, value, depth = queue.popleft()
                if is_a(value, *LEAVES) or depths.get(id(value), -1) >= depth or str(path[-1])[:2] == "__":
                    continue
                if id(value) not in depths:
                    kept.append(value)
                    yield Variable(scopes, scope, path), value
                depths[id(value)] = depth
                for key, child in list(children_of(value).items()) if depth > 0 else []:
                    within_model = is_a(value, torch.nn.Module) and is_a(child, torch.nn.Module)
                    if is_a(key, str, int):
                        queue.append(((*path, key), child, depth if within_model else depth - 1))
