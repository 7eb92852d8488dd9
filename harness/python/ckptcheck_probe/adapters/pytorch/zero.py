"""Where DeepSpeed keeps a run's state. Its optimizer trains flat partitions, which it copies to the model."""

from __future__ import annotations

import weakref
from typing import Any

import torch

from ...core.output import Table
from .variables import fields_of

SCALER_FIELDS = ("cur_iter", "last_overflow_iter", "cur_hysteresis", "scale_window")

engines: weakref.WeakKeyDictionary[object, weakref.ref[Any]] = weakref.WeakKeyDictionary()


def optimizer_in(engine: object) -> torch.optim.Optimizer | None:
    """PyTorch's, inside whichever of DeepSpeed's wraps it."""
    outer = fields_of(engine).get("optimizer")
    inner = outer if isinstance(outer, torch.optim.Optimizer) else fields_of(outer).get("optimizer")
    return inner if isinstance(inner, torch.optim.Optimizer) else None


def adopt(engine: object) -> None:
    if (optimizer := optimizer_in(engine)) is not None:
        engines[optimizer] = weakref.ref(engine)


def engine_of(optimizer: object) -> Any:  # noqa: ANN401
    reference = engines.get(optimizer) if engines else None
    return reference() if reference is not None else None


def wrapper_of(optimizer: object) -> dict[str, Any]:
    return fields_of(fields_of(engine_of(optimizer)).get("optimizer"))


def partitions_of(optimizer: object) -> list[torch.Tensor] | None:
    """Stage 3 lists them in the optimizer's groups only while it steps, saves or loads."""
    return wrapper_of(optimizer).get("fp32_partitioned_groups_flat") if engines else None


def shard_of(parameter: torch.Tensor) -> torch.Tensor:
    """Stage 3 leaves a parameter empty, except while a pass needs it."""
    shard = parameter.__dict__.get("ds_tensor")
    return parameter if shard is None else shard


def is_swapped_out(tensor: torch.Tensor) -> bool:
    """To NVMe, where the probe does not read it."""
    return bool(tensor.__dict__.get("final_location") == "nvme")


def copies_of(optimizer: object) -> list[torch.Tensor]:
    """The model's own parameters, which its steps change too."""
    engine = engine_of(optimizer)
    return [shard_of(p) for p in engine.module.parameters() if p.requires_grad] if engine is not None else []


def is_scaler(kind: type) -> bool:
    return any(each.__module__ == "deepspeed.runtime.fp16.loss_scaler" for each in kind.__mro__)


def scaler_of(optimizer: object) -> Table:
    """A load replaces the scaler, so it is looked up each time."""
    wrapper = wrapper_of(optimizer)
    fields = fields_of(wrapper.get("loss_scaler") or wrapper.get("loss_scale_config"))
    is_dynamic = fields.get("dynamic") or fields.get("dynamic_loss_scale")
    if not is_dynamic and fields.get("cur_scale", 1) == 1:
        return {}
    counters = {name: fields.get(name) for name in SCALER_FIELDS} if is_dynamic else {}
    return {"LossScaler": {"scale": float(fields["cur_scale"]), **counters}}
