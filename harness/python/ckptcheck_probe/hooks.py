"""Where the probe meets PyTorch. A hook only reads, and one that fails switches the probe off."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import random
import sys
import threading
import traceback
import types
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import torch
from torch.optim import optimizer as optimizers
from torch.utils.data.dataloader import _BaseDataLoaderIter, _MultiProcessingDataLoaderIter

from .imports import when_imported
from .loads import describe_load
from .output import Output, read_settings
from .passes import Pass
from .recorder import Recorder
from .shim import Function, Observation, hide_shims_from_compiler, observed

Args = tuple[Any, ...]
Keywords = dict[str, Any]
Hook = Callable[[Recorder, Args, Keywords], Observation]


def is_transformed() -> bool:
    """Under a tracer, vmap or grad, a module's tensors are stand-ins."""
    is_fake = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None
    return is_fake or torch.jit.is_tracing() or torch._C._functorch.peek_interpreter_stack() is not None


def steps_under_way() -> int:
    codes = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
    return sum(code.co_filename == optimizers.__file__ and code.co_name == "wrapper" for code in codes)


class Hooks:
    def __init__(self) -> None:
        self.recorder: Recorder | None = None
        self.off = False
        self.trainer_pid: int | None = None  # of the process that made an optimizer or loaded a model
        self.thread: int | None = None  # that made the optimizer; what others do is not observed
        self.plain_call: Function = torch.nn.Module.__call__
        self.observed_call: Function | None = None
        self.depth = 0  # of forward passes, backward passes and fetches
        self.open_pass: Pass | None = None
        self.stepping: list[bool] = []  # for each optimizer step under way: whether it counts

    def current(self) -> Recorder | None:
        if self.off or torch.utils.data.get_worker_info() is not None:
            return None
        if self.thread not in (None, threading.get_ident()) or is_transformed():
            return None
        if self.recorder is None:
            if not os.environ.get("CKPTCHECK_PROBE"):  # it is empty in a fork server
                return None
            self.recorder = Recorder(read_settings())
        return self.recorder

    def give_up(self, error: Exception) -> None:
        recorder, self.off = self.recorder, True
        traceback.print_exception(type(error), error, error.__traceback__)
        with contextlib.suppress(OSError):
            if recorder is not None:
                recorder.output.open()
                recorder.output.write("blind", reason=f"{type(error).__name__}: {error}")

    def shim(self, original: Function, hook: Hook) -> Function:
        def observe(args: Args, kwargs: Keywords) -> Observation:
            if (recorder := self.current()) is not None:
                yield from hook(recorder, args, kwargs)

        return observed(original, observe, self.give_up)

    def wrap(self, owner: object, name: str, hook: Hook) -> None:
        setattr(owner, name, self.shim(getattr(owner, name), hook))

    @contextlib.contextmanager
    def inside(self) -> Iterator[None]:
        """Within the outermost call modules are called as ever, so the compiler never meets the probe."""
        hides = torch.nn.Module.__call__ is self.observed_call
        self.depth += 1
        if hides:
            torch.nn.Module.__call__ = self.plain_call
        try:
            yield
        finally:
            self.depth -= 1
            if hides and torch.nn.Module.__call__ is self.plain_call:
                torch.nn.Module.__call__ = self.observed_call

    def forward(self, recorder: Recorder, model: object, args: Args, kwargs: Keywords) -> Observation:
        if self.depth > 0 or self.observed_call is None:
            return
        module = model if isinstance(model, torch.nn.Module) else None
        if recorder.updates == 0 and module is not None and all(module is not m for m in recorder.called):
            recorder.called.append(module)
            recorder.state.models.remember_shards(module)
        with self.inside():
            if not torch.is_grad_enabled():
                yield
                return
            begun = self.open_pass = recorder.begin_pass(module)
            begun.read_arguments(args, kwargs)
            output = yield
            self.open_pass = None
            recorder.end_pass(begun, output)

    def call_module(self, recorder: Recorder, args: Args, kwargs: Keywords) -> Observation:
        yield from self.forward(recorder, args[0], args[1:], kwargs)

    def call_compiled(self, recorder: Recorder, args: Args, kwargs: Keywords) -> Observation:
        """A compiled function hides the modules that it calls, so it counts as one."""
        yield from self.forward(recorder, None, args, kwargs)

    def wrap_compile(self) -> None:
        original = torch.compile

        def unobserved(_: Recorder, __: Args, ___: Keywords) -> Observation:
            with self.inside():  # the wrapper of a module binds its __call__ for good
                yield

        def compile_and_observe(*args: object, **kwargs: object) -> object:
            result = original(*args, **kwargs)
            compiled = isinstance(result, types.FunctionType) and hasattr(
                result, "_torchdynamo_orig_callable"
            )
            return self.shim(result, self.call_compiled) if compiled else result

        compile_and_observe.__dict__.update(__wrapped__=original)
        compile_and_observe.__name__ = compile_and_observe.__qualname__ = "compile"
        compile_and_observe.__module__, compile_and_observe.__doc__ = "torch", original.__doc__
        torch.compile = self.shim(compile_and_observe, unobserved)

    def backward(self, recorder: Recorder, args: Args, kwargs: Keywords) -> Observation:
        if self.observed_call is None or self.depth > (self.open_pass is not None):
            return
        if self.open_pass is not None:
            self.open_pass.reached = True
        recorder.backward(args[0] if args else kwargs.get("tensors"))
        with self.inside():
            yield

    def before_step(self, optimizer: torch.optim.Optimizer, args: Args, kwargs: Keywords) -> None:
        if (recorder := self.current()) is None:
            return
        has_closure = any(map(callable, [*args[1:], *kwargs.values()]))
        if self.stepping:
            del self.stepping[
                max(steps_under_way() - 1, 0) :
            ]  # one that raised never reached its second hook
        nested = bool(self.stepping)
        counts = not nested and (has_closure or not recorder.is_rehearsal(optimizer))
        self.stepping.append(counts)
        if counts:
            self.trainer_pid = os.getpid()
            recorder.before_update(optimizer)
            if not has_closure:
                recorder.read_gradients(optimizer)

    def after_step(self, optimizer: torch.optim.Optimizer, _: Args, __: Keywords) -> None:
        if (recorder := self.current()) is None or not self.stepping:
            return
        if self.stepping.pop():
            if recorder.open_window().gradients is None:
                recorder.read_gradients(optimizer)
            recorder.after_update(optimizer)

    def scaler_step(self, recorder: Recorder, args: Args, kwargs: Keywords) -> Observation:
        """A step that the scaler skips is still one of the script's steps."""
        optimizer, before = args[1] if len(args) > 1 else kwargs["optimizer"], recorder.updates
        outcome = yield
        if recorder.updates == before and not self.stepping and not isinstance(outcome, BaseException):
            optimizer = getattr(optimizer, "_optimizer", optimizer)
            recorder.before_update(optimizer)
            recorder.read_gradients(optimizer)
            recorder.after_update(optimizer, skipped=True)

    def guarded(self, hook: Callable[[torch.optim.Optimizer, Args, Keywords], None]) -> Function:
        def call(optimizer: torch.optim.Optimizer, args: Args, kwargs: Keywords) -> None:
            try:
                hook(optimizer, args, kwargs)
            except Exception as error:
                self.give_up(error)

        # The compiler breaks its graph around an optimizer's step anyway.
        disabled: Function = torch._dynamo.disable(call)
        return disabled

    def made_optimizer(self, recorder: Recorder, args: Args, _: Keywords) -> Observation:
        """Nothing is training until there is an optimizer, so only now are modules observed."""
        if isinstance((yield), BaseException):
            return
        self.trainer_pid, self.thread = os.getpid(), threading.get_ident()
        recorder.made_optimizer(args[0])
        if self.observed_call is None:
            __import__("torch._dynamo")
            optimizers.register_optimizer_step_pre_hook(self.guarded(self.before_step))
            optimizers.register_optimizer_step_post_hook(self.guarded(self.after_step))
            self.plain_call = torch.nn.Module.__call__
            torch.nn.Module.__call__ = self.observed_call = self.shim(self.plain_call, self.call_module)

    def made_scheduler(self, recorder: Recorder, args: Args, _: Keywords) -> Observation:
        yield
        recorder.state.schedulers.use(args[0])

    def made_scaler(self, recorder: Recorder, args: Args, _: Keywords) -> Observation:
        if not isinstance((yield), BaseException):
            recorder.state.scalers.use(args[0])

    def save_optimizer(self, recorder: Recorder, _: Args, __: Keywords) -> Observation:
        if self.depth == 0 and not self.stepping:
            recorder.look()
        yield

    def load_model(self, recorder: Recorder, args: Args, kwargs: Keywords) -> Observation:
        if recorder.updates > 0 or self.depth > 0:
            return
        keys = list(args[1] if len(args) > 1 else kwargs.get("state_dict", {}))
        load = describe_load(args[0], keys, (yield))
        self.trainer_pid = os.getpid()
        recorder.output.update_place()
        recorder.loaded()
        if load is not None:
            recorder.loads.add(load)

    def set_generator(self, which: str, recorder: Recorder, _: Args, __: Keywords) -> Observation:
        if self.depth > 0:
            return
        generators = recorder.state.generators
        before = generators.mark("between")
        yield
        # It is restored even if it had that state already.
        after = generators.mark(None)
        changed = {name: state for name, state in after.items() if name == which or before.get(name) != state}
        if recorder.updates == 0 and changed:
            recorder.output.write("state", state={"rng": changed})
            for drawn in generators.drawn.values():
                drawn -= set(changed)

    def get_generator(self, recorder: Recorder, _: Args, __: Keywords) -> Observation:
        if self.depth == 0 and recorder.updates > 0:
            recorder.output.write("state", state={"rng": recorder.state.generators.read()})
        yield

    def in_loader(self, recorder: Recorder, place: str | None) -> Observation:
        outermost = self.depth == 0
        if outermost:
            recorder.state.generators.mark("between")
        with self.inside():
            yield
        if outermost:
            recorder.state.generators.mark(place)

    def start_epoch(self, recorder: Recorder, _: Args, __: Keywords) -> Observation:
        """Every loader draws a seed for its workers, even if it has none. The batches show if it matters."""
        yield from self.in_loader(recorder, None)

    def restart_epoch(self, recorder: Recorder, args: Args, _: Keywords) -> Observation:
        recorder.samples.restarted(args[0])
        yield

    def request_batch(self, recorder: Recorder, args: Args, _: Keywords) -> Observation:
        if not isinstance(indices := (yield), BaseException):
            recorder.samples.requested(args[0], indices)

    def fetch_batch(self, recorder: Recorder, args: Args, _: Keywords) -> Observation:
        fetch = self.in_loader(recorder, "loader")
        next(fetch)
        outcome = yield
        next(fetch, None)
        if not isinstance(outcome, BaseException):
            recorder.samples.delivered(args[0], torch.is_grad_enabled())

    def finish(self) -> None:
        if self.recorder is None or self.off or self.trainer_pid != os.getpid():
            return
        self.off = True
        try:
            self.recorder.finish()
        except Exception as error:
            self.give_up(error)
        self.recorder = None  # it may hold the last reference to a file that is still to be flushed

    def forked(self) -> None:
        """A child of a process that already trains is a helper. Any other may become a rank."""
        if self.recorder is not None and self.recorder.updates > 0:
            self.off = True
        elif self.recorder is not None:
            self.recorder.output = Output(self.recorder.settings.folder)

    def wrap_generators(self, owner: object, getter: str, setter: str, which: str) -> None:
        self.wrap(owner, getter, self.get_generator)
        self.wrap(owner, setter, functools.partial(self.set_generator, which))

    def wrap_exit(self) -> None:
        leave = os._exit

        def finish_and_leave(status: int) -> NoReturn:
            self.finish()
            leave(status)

        os._exit = finish_and_leave
        atexit.register(self.finish)
        os.register_at_fork(after_in_child=self.forked)


def install() -> None:
    hooks = Hooks()
    schedulers = torch.optim.lr_scheduler
    scaler = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
    for owner, name, hook in [
        (torch.optim.Optimizer, "__init__", hooks.made_optimizer),
        (torch.optim.Optimizer, "__setstate__", hooks.made_optimizer),  # also ends load_state_dict
        (torch.optim.Optimizer, "state_dict", hooks.save_optimizer),
        (schedulers.LRScheduler, "__init__", hooks.made_scheduler),
        (schedulers.SequentialLR, "__init__", hooks.made_scheduler),
        (schedulers.ReduceLROnPlateau, "__init__", hooks.made_scheduler),
        (scaler, "__init__", hooks.made_scaler),
        (scaler, "step", hooks.scaler_step),
        (torch.nn.Module, "load_state_dict", hooks.load_model),
        (torch.autograd, "backward", hooks.backward),
        (_BaseDataLoaderIter, "__init__", hooks.start_epoch),
        (_MultiProcessingDataLoaderIter, "__init__", hooks.start_epoch),
        (_BaseDataLoaderIter, "_reset", hooks.restart_epoch),
        (_BaseDataLoaderIter, "_next_index", hooks.request_batch),
        (_BaseDataLoaderIter, "__next__", hooks.fetch_batch),
    ]:
        hooks.wrap(owner, name, hook)
    for module, which in [
        (torch, "torch"),
        (torch.random, "torch"),
        (torch.cuda, ""),
        (torch.cuda.random, ""),
    ]:
        hooks.wrap_generators(module, "get_rng_state", "set_rng_state", which)
    hooks.wrap_generators(random, "getstate", "setstate", "python")
    when_imported(
        "numpy.random",
        lambda: hooks.wrap_generators(sys.modules["numpy.random"], "get_state", "set_state", "numpy"),
    )
    when_imported("torch._dynamo", hide_shims_from_compiler)
    hooks.wrap_compile()
    hooks.wrap_exit()
