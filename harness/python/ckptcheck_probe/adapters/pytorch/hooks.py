"""Where the probe meets PyTorch. A hook only reads, and one that fails switches the probe off."""

from __future__ import annotations

import functools
import os

import torch

from ...boot import ending
from ...boot.imports import when_imported
from ..wrapping import recorded, replace
from .attachment import Attachment
from .graph_hooks import GraphHooks
from .loader_hooks import LoaderHooks
from .pass_hooks import PassHooks
from .pipelines import Pipelines
from .shim import hide_shims_from_compiler, observed
from .state_hooks import StateHooks
from .step_hooks import StepHooks


def attach_to_generators(own: Attachment, state: StateHooks) -> None:
    def wrap(module: str, getter: str, setter: str, which: str) -> None:
        own.wrap(module, getter, state.get_generator)
        own.wrap(module, setter, functools.partial(state.set_generator, which))

    for module in ("torch", "torch.random", "torch.cuda", "torch.cuda.random"):
        wrap(module, "get_rng_state", "set_rng_state", "" if "cuda" in module else "torch")
    when_imported("random", lambda: wrap("random", "getstate", "setstate", "python"))
    when_imported("numpy.random", lambda: wrap("numpy.random", "get_state", "set_state", "numpy"))


def attach_to_graphs(own: Attachment, graphs: GraphHooks) -> None:
    def hide_shims() -> None:
        with recorded("torch._dynamo.eval_frame.skip_code"):
            hide_shims_from_compiler()

    when_imported("torch._dynamo", hide_shims)
    replace("torch", "compile", graphs.observe_compile)
    graph = "cuda.CUDAGraph"
    replace("torch", graph + ".capture_begin", lambda call: observed(call, graphs.begin_capture, own.give_up))
    replace("torch", graph + ".capture_end", lambda call: observed(call, graphs.end_capture, own.give_up))
    own.wrap("torch", graph + ".replay", graphs.replay)


def attach_to_deepspeed(own: Attachment, steps: StepHooks, state: StateHooks) -> None:
    engine, schedules = "deepspeed.runtime.engine", "deepspeed.runtime.lr_schedules"

    def wrap_engine() -> None:
        own.wrap(engine, "DeepSpeedEngine.__init__", state.made_engine)
        own.wrap(engine, "DeepSpeedEngine._take_model_step", steps.engine_step)

    def wrap_schedules() -> None:
        for name in ("LRRangeTest", "OneCycle", "WarmupLR", "WarmupCosineLR"):
            own.wrap(schedules, name + ".__init__", state.made_scheduler)

    when_imported(engine, wrap_engine)
    when_imported(schedules, wrap_schedules)


def install() -> None:
    own = Attachment()
    steps, loaders = StepHooks(own), LoaderHooks(own)
    passes = PassHooks(own, steps)
    state = StateHooks(own, steps, passes.observe_modules)
    scaler = "amp.GradScaler" if hasattr(torch.amp, "GradScaler") else "cuda.amp.GradScaler"
    loader = "utils.data.dataloader._BaseDataLoaderIter"
    for path, hook in [
        ("optim.Optimizer.__init__", state.made_optimizer),
        ("optim.Optimizer.__setstate__", state.load_optimizer),  # it ends load_state_dict
        ("optim.Optimizer.state_dict", state.save_optimizer),
        ("optim.lr_scheduler.LRScheduler.__init__", state.made_scheduler),
        ("optim.lr_scheduler.SequentialLR.__init__", state.made_scheduler),
        ("optim.lr_scheduler.ReduceLROnPlateau.__init__", state.made_scheduler),
        (scaler + ".__init__", state.made_scaler),
        (scaler + ".step", steps.scaler_step),
        ("nn.Module.load_state_dict", state.load_model),
        (loader + ".__init__", loaders.start_epoch),
        ("utils.data.dataloader._MultiProcessingDataLoaderIter.__init__", loaders.start_workers),
        (loader + "._reset", loaders.restart_epoch),
        (loader + "._next_index", loaders.request_batch),
        (loader + ".__next__", loaders.fetch_batch),
    ]:
        own.wrap("torch", path, hook)
    replace("torch", "autograd.backward", passes.observe_backward)
    if torch.distributed.is_available():
        own.wrap("torch", "distributed.ProcessGroup.recv", Pipelines(own).receive)
    attach_to_generators(own, state)
    attach_to_graphs(own, GraphHooks(own, steps, passes))
    attach_to_deepspeed(own, steps, state)
    ending.trace_actions.append(own.finish)
    os.register_at_fork(after_in_child=own.forked)
