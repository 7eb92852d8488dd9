"""Keras's variables, layers and callbacks for the census, and what experiments restore as a whole."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy

from ...core.adapter import Adapter, Shown, Unit, is_a
from ...core.hashing import hash_text
from ...core.members import words_in_source
from ..numpy import ADAPTER as NUMPY
from .variables import FIT, Variable, assign, digest, on_host, parts_of

COMPONENTS = {"PyDataset": "data", "DataAdapter": "data", "ReduceLROnPlateau": "schedule"}
LEADS_ON = ("_layers", "optimizer")  # to objects that may be the user's
MACHINERY = ("name", "built", "history", "train_function", "test_function", "predict_function", "metrics")


@dataclass
class Values:
    """A copy of a variable."""

    array: numpy.ndarray


def unit_of(variables: dict[str, Variable]) -> Unit:
    def restore(saved: dict[str, numpy.ndarray]) -> None:
        for name in saved.keys() & variables.keys():
            assign(variables[name], saved[name])

    shown = hash_text(repr([(name, digest(each)) for name, each in variables.items()]))
    return Unit(shown, lambda: {name: on_host(each).copy() for name, each in variables.items()}, restore)


class Keras(Adapter):
    arrays = (keras.Variable,)

    def __init__(self) -> None:
        # The hooks set these when `fit` begins.
        self.callbacks: list[object] = []
        self.data: object = None  # Keras's adapter around the training data

    def describe(self, array: Variable) -> Shown:
        return NUMPY.describe(on_host(array))

    def hash_of(self, array: Variable) -> str:
        return NUMPY.hash_of(on_host(array))

    def size_of(self, array: Variable) -> int:
        return int(on_host(array).nbytes)

    def copy_of(self, array: Variable) -> object:
        return Values(on_host(array).copy())

    def perturbed(self, array: Variable, change: Callable[[Any, bool], Any]) -> object:
        return Values(numpy.asarray(NUMPY.perturbed(on_host(array), change)))

    def copy_into(self, target: object, source: object, is_shared: bool) -> bool:
        if not isinstance(source, Values):
            return False
        assign(target, source.array)
        return True

    def component_of(self, kind: type) -> str:
        own = (each.__name__ for each in kind.__mro__ if each.__module__.startswith("keras."))
        return next((COMPONENTS[name] for name in own if name in COMPONENTS), "")

    def state_in(self, value: object, fields: dict[str, Any]) -> dict[str, Any]:
        """Of a layer or an optimizer, what the user's code names. The trace has the variables."""
        if is_a(value, keras.callbacks.History) and "history" not in words_in_source():
            return {}
        if is_a(value, keras.callbacks.Callback):
            return {name: each for name, each in fields.items() if name not in ("_model", "params")}
        if is_a(value, keras.random.SeedGenerator):  # those of the model are listed together
            is_listed = any(each is fields.get("state") for each in self.seeds())
            return {} if is_listed else {"state": fields.get("state")}
        if type(value).__module__ == "keras.src.utils.tracking":
            return {name: each for name, each in fields.items() if name != "tracker"}
        if value is self.data:  # it shuffles by its own count of epochs
            return {name: each for name, each in fields.items() if name in ("_epoch", "py_dataset")}
        if not is_a(value, keras.Layer, keras.optimizers.Optimizer, keras.Metric, keras.Loss):
            return fields
        spelt = words_in_source()
        return {n: each for n, each in fields.items() if n in LEADS_ON or (n in spelt and n not in MACHINERY)}

    def traced(self) -> set[int]:
        parts = parts_of(FIT.model) if FIT.model is not None else {}
        return {id(each) for name, part in parts.items() if name != "rng" for each in part.values()}

    def seeds(self) -> list[Variable]:
        return list(parts_of(FIT.model)["rng"].values()) if FIT.model is not None else []

    def scopes(self) -> dict[str, object]:
        if FIT.model is None:
            return {}
        callbacks = {type(each).__name__: each for each in self.callbacks}
        others = {
            f"callback {i + 1}": e
            for i, e in enumerate(self.callbacks)
            if callbacks[type(e).__name__] is not e
        }
        return {
            **callbacks,
            **others,
            "seed_generators": self.seeds(),
            "model": FIT.model,
            "data_adapter": self.data,
        }

    def units(self) -> dict[str, Unit]:
        parts = parts_of(FIT.model) if FIT.model is not None else {}
        return {name: unit_of(part) for name, part in parts.items() if name != "rng"}


ADAPTER = Keras()
