"""PyTorch's tensors, RNGs and objects for the census, and the state that experiments restore as a whole."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from typing import Any

import torch

from ...core.adapter import SAMPLED, WHOLE_ARRAY_BYTES, Adapter, Shown, Unit, is_a, sample_of
from ...core.hashing import hash_text
from . import zero
from .attached import TensorAttributes, attached_to, users_attributes
from .digest import checksum, digest
from .registry import parameters_of
from .shards import is_sharded
from .state import State, by_class, optimizer_in
from .tables import flatten

MACHINERY = frozenset(vars(torch.nn.Module())) - {"training"}
HOOKS = [name for name in sorted(MACHINERY) if name.endswith("_hooks")]


def is_number(value: object) -> bool:
    return not isinstance(value, str) and (not isinstance(value, (list, tuple)) or all(map(is_number, value)))


def copy_aside(tensor: torch.Tensor) -> torch.Tensor:
    """In host memory, since a device may have no room for a second model."""
    return tensor.detach().clone() if is_sharded(tensor) else tensor.detach().to("cpu", copy=True)


def unit_of_tensors(tensors: dict[str, torch.Tensor]) -> Unit:
    def restore(saved: dict[str, torch.Tensor]) -> None:
        for name in saved.keys() & tensors.keys():
            tensors[name].detach().copy_(saved[name])

    shown = hash_text(repr(sorted(flatten(tensors).items())))
    return Unit(shown, lambda: {name: copy_aside(each) for name, each in tensors.items()}, restore)


def unit_of_gradients(tensors: dict[str, torch.Tensor]) -> Unit:
    def restore(saved: dict[str, torch.Tensor]) -> None:
        for name in saved.keys() & tensors.keys():
            tensors[name].grad = saved[name].to(tensors[name].device)

    pending = unit_of_tensors({n: t.grad for n, t in tensors.items() if t.is_leaf and t.grad is not None})
    return Unit(pending.shown, pending.copy, restore)


def unit_of_flags(tensors: dict[str, torch.Tensor]) -> Unit:
    """Which parameters are frozen."""

    def restore(saved: dict[str, bool]) -> None:
        for name in saved.keys() & tensors.keys():
            if tensors[name].requires_grad != saved[name]:
                tensors[name].requires_grad_(saved[name])

    flags = {name: each.requires_grad for name, each in tensors.items()}
    return Unit(hash_text(repr(sorted(flags.items()))), flags.copy, restore)


def unit_of_sharing(wrappers: dict[str, Any]) -> Unit:
    """Which wrappers have the very param_groups of their optimizer."""
    inner: dict[str, Any] = {name: optimizer_in(each) for name, each in wrappers.items()}

    def restore(saved: list[str]) -> None:
        for name in wrappers.keys() & saved:
            wrappers[name].param_groups = inner[name].param_groups

    sharing = sorted(name for name, each in wrappers.items() if each.param_groups is inner[name].param_groups)
    return Unit(hash_text(repr(sharing)), sharing.copy, restore)


def unit_of_rates(optimizers: dict[str, torch.optim.Optimizer]) -> Unit:
    def restore(saved: dict[str, list[dict[str, object]]]) -> None:
        for name in saved.keys() & optimizers.keys():
            for group, values in zip(optimizers[name].param_groups, saved[name]):
                group.update(values)

    settings = {
        name: [
            {k: v for k, v in group.items() if k != "params" and is_number(v)} for group in each.param_groups
        ]
        for name, each in optimizers.items()
    }
    return Unit(hash_text(repr(sorted(flatten(settings).items()))), lambda: copy.deepcopy(settings), restore)


def filled(held: dict[str, Any], saved: dict[str, Any]) -> dict[str, Any]:
    """The saved state of one parameter, in the tensors that it has already wherever they fit."""

    def fits(own: Any, value: Any) -> bool:  # noqa: ANN401
        return type(own) is type(value) is torch.Tensor and (own.shape, own.dtype) == (
            value.shape,
            value.dtype,
        )

    return {key: held[key].copy_(each) if fits(held.get(key), each) else each for key, each in saved.items()}


def unit_of_optimizers(optimizers: dict[str, torch.optim.Optimizer], in_place: bool) -> Unit:
    """As in a checkpoint, their state comes with their learning rates."""
    states = {name: [each.state.get(p, {}) for p in parameters_of(each)] for name, each in optimizers.items()}
    rates = unit_of_rates(optimizers)

    def restore(saved: tuple[dict[str, list[dict[str, Any]]], object]) -> None:
        for name in saved[0].keys() & optimizers.keys():
            state, pairs = optimizers[name].state, zip(parameters_of(optimizers[name]), saved[0][name])
            restored = [
                (p, filled(state.get(p, {}), held) if in_place else held) for p, held in pairs if held
            ]
            state.clear()
            state.update(restored)
        rates.restore(saved[1])

    return Unit(hash_text(repr(sorted(flatten(states).items()))), lambda: (states, rates.copy()), restore)


@functools.cache
def components() -> list[tuple[tuple[type, ...], str]]:
    data, schedulers = torch.utils.data, torch.optim.lr_scheduler
    return [
        ((schedulers.LRScheduler, schedulers.ReduceLROnPlateau), "schedule"),
        ((data.DataLoader, data.Sampler, data.Dataset, data.dataloader._BaseDataLoaderIter), "data"),
        ((getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler,), "scaler"),
        ((torch.optim.Optimizer,), "optimizer"),
    ]


class PyTorch(Adapter):
    arrays = (torch.Tensor,)

    def __init__(self) -> None:
        # The recorder sets these once there is an optimizer.
        self.state: State | None = None
        self.discover: Callable[[], None] = lambda: None
        self.has_graphed_step = False  # a CUDA graph knows the optimizer's state by its addresses

    def describe(self, array: torch.Tensor) -> Shown:
        if torch.nn.parameter.is_lazy(array):
            return "tensor lazy"
        array = array.to_local() if is_sharded(array) else array
        with torch._C.DisableTorchFunctionSubclass():
            size = array.numel() * array.element_size()
            if size > WHOLE_ARRAY_BYTES and array.layout == torch.strided:
                parts = [checksum(each) for each in sample_of(array.detach(), size)]
                return f"tensor {array.dtype}{list(array.shape)} {hash_text(repr(parts))}{SAMPLED}"
            shown = checksum(array)
        return "tensor " + shown if isinstance(shown, str) else shown

    def hash_of(self, array: torch.Tensor) -> str:
        with torch._C.DisableTorchFunctionSubclass():
            return str(digest(array.to_local() if is_sharded(array) else array)).rpartition(" ")[2]

    def size_of(self, array: torch.Tensor) -> int:
        return int(array.numel() * array.element_size())

    def copy_of(self, array: torch.Tensor) -> object:
        return array.detach().clone()

    def perturbed(self, array: torch.Tensor, change: Callable[[Any, bool], Any]) -> object:
        if array.dtype == torch.bool:
            return ~array
        return change(array.detach(), not array.is_floating_point()).to(array.dtype)

    def copy_into(self, target: Any, source: Any, is_shared: bool) -> bool:  # noqa: ANN401
        if not is_a(target, torch.Tensor) or not is_a(source, torch.Tensor) or target.shape != source.shape:
            return False
        if is_in_place := target.is_leaf and (is_shared or target.requires_grad):
            target.detach().copy_(source)
        return bool(is_in_place)

    def generators(self) -> tuple[type, ...]:
        return (torch.Generator,)

    def global_generators(self) -> dict[str, object]:
        devices = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
        return {"torch": torch.default_generator, **{f"cuda:{i}": each for i, each in enumerate(devices)}}

    def generator_state(self, generator: torch.Generator) -> object:
        return torch.Generator.get_state(generator)

    def generator_hash(self, generator: torch.Generator) -> str:
        return str(checksum(torch.Generator.get_state(generator)))[-16:]

    def set_generator(self, generator: torch.Generator, state: torch.Tensor) -> None:
        torch.Generator.set_state(generator, state)

    def reseed(self, generator: torch.Generator, seed: int) -> None:
        torch.Generator.manual_seed(generator, seed)

    def component_of(self, kind: type) -> str:
        if zero.is_scaler(kind):
            return "scaler"
        return next((name for bases, name in components() if any(b in kind.__mro__ for b in bases)), "")

    def is_stateless(self, kind: type) -> bool:
        """Dtypes and the like, and what ranks talk through."""
        return kind.__module__ == "torch" or kind.__module__.startswith(
            ("torch._C._dist", "torch.distributed")
        )

    def state_in(self, value: object, fields: dict[str, Any]) -> dict[str, Any]:
        bases = type(value).__mro__
        if torch.nn.Module in bases:
            own = {name: each for name, each in fields.items() if name not in MACHINERY}
            for name in ("_modules", "_parameters", "_buffers"):
                own.update(fields[name] if is_a(fields.get(name), dict) else {})
            # Their keys count all hooks of the process.
            own.update({name: tuple(fields[name].values()) for name in HOOKS if fields.get(name)})
            own.update(attached_to(fields["_parameters"]) if is_a(fields.get("_parameters"), dict) else {})
            return own
        if TensorAttributes in bases:
            return users_attributes(fields)
        if torch.optim.Optimizer in bases:
            return {
                name: each
                for name, each in fields.items()
                if name not in ("state", "param_groups", "defaults")
            }
        if "_per_optimizer_states" in fields and self.component_of(type(value)) == "scaler":
            # Their keys are addresses and devices.
            states = fields["_per_optimizer_states"].values()
            shown = tuple((each["stage"], *each["found_inf_per_device"].values()) for each in states)
            return {**fields, "_per_optimizer_states": shown}
        if torch.utils.data.dataloader._BaseDataLoaderIter in bases:
            # The batches speak for its position.
            inner = getattr(fields.get("_dataset_fetcher"), "__dict__", {})
            return {"dataset": fields.get("_dataset"), "dataset_iter": inner.get("dataset_iter")}
        return fields

    def traced(self) -> set[int]:
        return {id(each.tensor) for each in self.state.tensors()} if self.state is not None else set()

    def units(self) -> dict[str, Unit]:
        if self.state is None:
            return {}
        self.discover()
        named, optimizers = self.state.tensors(), by_class(self.state.optimizers.all())
        parts = {
            c: {e.name: e.tensor for e in named if e.component == c} for c in ("weights", "buffers", "ema")
        }
        return {
            **{name: unit_of_tensors(tensors) for name, tensors in parts.items()},
            "optimizer": unit_of_optimizers(optimizers, in_place=self.has_graphed_step),
            "schedule": unit_of_rates(optimizers),
            "gradients": unit_of_gradients(parts["weights"]),
            "requires_grad": unit_of_flags(parts["weights"]),
            "param_groups": unit_of_sharing(self.state.optimizer_wrappers),
        }


ADAPTER = PyTorch()
