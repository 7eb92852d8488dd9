"""The training state that the probe can see, component by component."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import torch

from ...core.adapter import is_a
from ...core.output import Table
from . import zero
from .called import CalledModels
from .digest import digest_later, settle
from .generators import Generators
from .models import Models, Named, sounds_averaged
from .registry import Optimizers, Registry, parameters_of
from .tables import flatten, flatten_later, leaves
from .variables import Scopes, Variable, children_of, fields_of, search
from .wrappers import stands_in, wrapped_by

NOT_SETTINGS = {"params", "param_names", "lr", "initial_lr"}


def by_class(values: Iterable[object]) -> dict[str, Any]:
    named: dict[str, Any] = {}
    earlier: Counter[str] = Counter()
    for value in values:
        name = type(value).__name__
        # A script may have an optimizer for each parameter.
        named[name + "'" * earlier[name] if earlier[name] < 8 else f"{name}'{earlier[name]}"] = value
        earlier[name] += 1
    return named


def settings_of(value: object, key: str) -> Table:
    """An object's public numbers."""
    fields = {n: v for n, v in fields_of(value).items() if n[0] != "_" and not hasattr(v, "param_groups")}
    return {name: leaf for name, leaf in flatten(fields, key).items() if not isinstance(leaf, (bool, str))}


def rates_of(optimizer: torch.optim.Optimizer) -> list[object]:
    return [group.get("lr") for group in optimizer.param_groups]


def changed_by(optimizers: list[torch.optim.Optimizer]) -> list[torch.Tensor]:
    tensors = (p for source in (parameters_of, zero.copies_of) for each in optimizers for p in source(each))
    return list({id(p): p for p in tensors}.values())


def optimizer_in(wrapper: object) -> torch.optim.Optimizer | None:
    """If the wrapper has param_groups of its own."""
    fields = fields_of(wrapper)
    held = fields.values() if "param_groups" in fields else ()
    return next((each for each in held if is_a(each, torch.optim.Optimizer)), None)


def holds_average(variable: Variable, value: object) -> bool:
    if not sounds_averaged(f"{variable.path[-1]} {type(value).__name__}") or is_a(value, torch.nn.Module):
        return False
    held = leaves(dict(children_of(value)), depth=2)
    return any(is_a(leaf, torch.Tensor) and leaf.dim() > 0 for _, leaf in held)  # type: ignore[attr-defined]


class State:
    def __init__(self) -> None:
        self.optimizers, self.schedulers, self.scalers = Optimizers(), Registry(), Registry()
        self.models, self.generators = Models(), Generators()
        self.averages: list[Variable] = []
        self.own_schedulers: list[Variable] = []
        self.wrappers: list[object] = []  # the outermost first
        self.optimizer_wrappers: dict[str, Any] = {}  # such as SAM, by their variables

    def discover(self, scopes: Scopes, calls: CalledModels, may_have_dropped: bool = False) -> None:
        found = list(search(scopes))
        if may_have_dropped:
            self.optimizers.collect_dropped({id(value) for _, value in found})
        called = calls.in_use(self.trained())
        models = [(v.name, value) for v, value in found if is_a(value, torch.nn.Module)]
        self.models.choose(models + [(type(m).__name__, m) for m in called], self.trained())
        self.generators.adopt(found)
        self.optimizer_wrappers = {v.name: value for v, value in found if optimizer_in(value) is not None}
        self.averages = []
        for variable, value in found:
            within = any(variable.name.startswith(each.name + ".") for each in self.averages)
            if not within and holds_average(variable, value):
                self.averages.append(variable)
        known = set(map(id, self.schedulers.all()))
        self.own_schedulers = [
            variable
            for variable, value in found
            if id(value) not in known and re.search("Schedule[r]?$", type(value).__name__)
        ]
        wrappers = {id(each): each for each in [*(value for _, value in found), *called] if stands_in(each)}
        inner = {id(wrapped_by(each)) for each in wrappers.values()}
        self.wrappers = sorted(wrappers.values(), key=lambda each: id(each) in inner)

    def keep(self) -> None:
        for registry in (self.optimizers, self.schedulers, self.scalers):
            registry.keep()

    def trained(self) -> list[torch.Tensor]:
        return changed_by(self.optimizers.all())

    def tensors(self) -> list[Named]:
        return self.models.tensors(self.trained())

    def backend(self) -> str:
        return next((tensor.device.type for tensor in self.trained() if not tensor.is_cpu), "cpu")

    def schedule(self, optimizer: torch.optim.Optimizer | None = None) -> Table:
        """The schedulers' positions, and the rates of one optimizer or of all."""
        table: Table = {}
        optimizers = by_class(self.optimizers.all())
        for name, each in optimizers.items():
            if optimizer is None or each is optimizer:
                table.update(flatten_later(rates_of(each), f"rate/{name}"))
        names = {id(each): name for name, each in optimizers.items()}
        retired = set(map(id, self.optimizers.retired()))
        schedulers = [*self.schedulers.all(), *(variable.read() for variable in self.own_schedulers)]
        owners = {id(each): fields_of(each).get("optimizer") for each in schedulers}
        for name, each in by_class(s for s in schedulers if id(owners[id(s)]) not in retired).items():
            table.update(settings_of(each, name))
            owner = owners[id(each)]
            if id(owner) in names and flatten(fields_of(each).get("_last_lr")) == flatten(rates_of(owner)):
                table[f"{name}/sets the rate of"] = names[id(owner)]
        return table

    def scaler(self) -> Table:
        enabled = by_class(each for each in self.scalers.all() if each.is_enabled())
        states = {name: each.state_dict() for name, each in enabled.items()}
        for each in self.optimizers.all() if zero.engines else []:
            states.update(zero.scaler_of(each))
        return flatten(states)

    def inputs(self, optimizer: torch.optim.Optimizer | None) -> Table:
        """Of one optimizer's step, or of steps that any of them may take part in."""
        owners = {"": optimizer} if optimizer is not None else by_class(self.optimizers.all())
        groups = {
            f"{name} {index}".lstrip(): {k: v for k, v in group.items() if k not in NOT_SETTINGS}
            for name, each in owners.items()
            for index, group in enumerate(each.param_groups)
        }
        settings = {
            k: leaf for k, leaf in flatten_later(groups, "group").items() if not isinstance(leaf, bool)
        }
        table = {"schedule": self.schedule(optimizer), "optimizer": settings}
        return {**table, "scaler": scaler} if (scaler := self.scaler()) else table

    def updated_by(self, optimizers: list[torch.optim.Optimizer]) -> list[Named]:
        """Their parameters, and all buffers."""
        own = set(map(id, changed_by(optimizers)))
        return [each for each in self.tensors() if id(each.tensor) in own or each.component == "buffers"]

    def whole(self) -> Table:
        named = self.tensors()
        table: Table = {"weights": {}, "buffers": {}, "optimizer": {}, "ema": {}}
        for each in named:
            table[each.component][each.name] = digest_later(each.tensor)
        names = {id(each.tensor): each.name for each in named}
        for label, optimizer in by_class(self.optimizers.all()).items():
            for owner, held in optimizer.state.items():
                key = names.get(id(owner), owner if isinstance(owner, str) else None)
                shown = flatten_later(held, key) if key is not None else {}
                taken = any(name in table["optimizer"] for name in shown)
                table["optimizer"].update({f"{n} ({label})" if taken else n: v for n, v in shown.items()})
        for variable in self.averages:
            held = {k: v for k, v in children_of(variable.read()).items() if not is_a(v, torch.nn.Module)}
            table["ema"].update(flatten_later(held, variable.name))
        table.update(schedule=self.schedule(), scaler=self.scaler(), rng=self.generators.read())
        return settle({name: part for name, part in table.items() if part or name == "optimizer"})
