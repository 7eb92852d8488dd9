"""JAX's arrays and Flax's objects for the census, and the state that experiments restore as a whole."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax

from ...core.adapter import TRACED, Adapter, Shown, Unit, is_a
from ...core.edits import Editor
from ...core.frames import running_frames
from ...core.hashing import hash_text
from ...core.scopes import loop_variables
from .. import adapters
from ..numpy import ADAPTER as NUMPY
from .arrays import Array, digest, is_array, like, on_host, was_donated
from .layout import UNITS, Layout, Place
from .pytrees import MACHINERY, Address, arrays_of

COMPONENTS = {"RngState": "rng", "BatchStat": "buffers", "OptState": "optimizer"}


def restore(values: dict[Place, Array]) -> None:
    editor = Editor(adapters())
    for place, value in values.items():
        editor.put(place.path, value, lambda holder, kept=place.kept: holder.count("/") < kept)  # type: ignore[misc]


class Jax(Adapter):
    arrays = (jax.Array,)
    is_functional = True

    def __init__(self) -> None:
        self.layout = Layout()
        self.adopted: dict[Address, Place] = {}

    def describe(self, array: Array) -> Shown:
        # Nothing can read a donated buffer, so it equals whatever the other run has there.
        return TRACED if was_donated(array) else NUMPY.describe(on_host(array))

    def hash_of(self, array: Array) -> str:
        return NUMPY.hash_of(on_host(array))

    def size_of(self, array: Array) -> int:
        return int(array.nbytes)

    def perturbed(self, array: Array, change: Callable[[Any, bool], Any]) -> object:
        values = on_host(array)
        if values.dtype.kind == "V":  # bfloat16 and its like
            return like(array, change(values.astype("float64"), False).astype(values.dtype))
        return like(array, on_host(NUMPY.perturbed(values, change)))

    def component_of(self, kind: type) -> str:
        own = (each.__name__ for each in kind.__mro__ if each.__module__.startswith("flax."))
        return next((COMPONENTS[name] for name in own if name in COMPONENTS), "")

    def state_in(self, value: object, fields: dict[str, Any]) -> dict[str, Any]:
        if type(value).__name__ == "PjitFunction":
            return {name: each for name, each in fields.items() if name == "_fun"}
        if is_a(value, dict, list, tuple):
            return fields
        if str(type(value).__module__).startswith("orbax."):  # threads and timers; its files speak for it
            return {}
        return {name: each for name, each in fields.items() if name not in MACHINERY}

    def places(self) -> dict[Address, Place]:
        """A scalar or a key stays in the census, so that an experiment can move it or find it idle."""
        return {a: p for a, p in {**self.adopted, **self.layout.places}.items() if p.component in UNITS}

    def traced_paths(self) -> dict[str, Callable[[Any], Shown]]:
        def describe(array: Array) -> Shown:
            is_a_tensor = is_array(array) and array.ndim > 0 and not was_donated(array)
            return f"{TRACED} tensor {digest(array)}" if is_a_tensor else None

        return dict.fromkeys((each.path for each in self.places().values()), describe)

    def knowledge(self) -> object:
        if self.layout.frames:
            self.layout.note_later_changes(arrays_of(self.layout.frames))
        return dict(self.layout.places)

    def adopt(self, knowledge: dict[Address, Place]) -> None:
        self.adopted = knowledge

    def units(self) -> dict[str, Unit]:
        """What a loop's own variables hold is a copy, and a resumed run has none before its first step."""
        places, frames = self.places(), running_frames()
        passing = loop_variables(frames)
        found = {places[a]: node.value for a, node in arrays_of(frames).items() if a in places}
        units = {}
        for component in UNITS:
            own = {p: each for p, each in found.items() if p.component == component and not was_donated(each)}
            lasting = {p: each for p, each in own.items() if p.variable not in passing}
            units[component] = lasting or own
        shown = {
            c: repr(sorted((p.path, digest(each)) for p, each in own.items())) for c, own in units.items()
        }
        units["optimizer"] = {**units["optimizer"], **units["schedule"]}  # one init() makes both
        return {
            component: Unit(hash_text(shown[component]), functools.partial(dict, own), restore)
            for component, own in units.items()
            if own
        }


ADAPTER = Jax()
