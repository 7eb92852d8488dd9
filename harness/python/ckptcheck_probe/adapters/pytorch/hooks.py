"""Where the probe meets PyTorch. A hook only reads, and one that fails switches the probe off."""

from __future__ import annotations

import contextlib
import functools
import operator
import os
import sys
import threading
import traceback
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.optim import optimizer as optimizers

from ... import discovery
from ...boot import ending
from ...boot.imports import when_imported
from ...core.output import Output, read_settings
from ...core.signal_gate import GATE, FromHandler
from .. import failures
from .loads import describe_load
from .passes import Pass
from .recorder import Recorder
from .shim import Function, Observation, hide_shims_from_compiler, observed

Args = tuple[Any, ...]
Keywords = dict[str, Any]
MOST_WATCHED = 4
Hook = Callable[[Recorder, Args, Keywords], Observation]


def is_transformed() -> bool:
    """Under a tracer, vmap or grad, a module's tensors are stand-ins."""
    is_fake = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None
    return is_fake or torch.jit.is_tracing() or torch._C._functorch.peek_interpreter_stack() is not None


def steps_under_way() -> int:
    codes = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
    return sum(code.co_filename == optimizers.__file__ and code.co_name == "wrapper" for code in codes)


@contextlib.contextmanager
def recorded(hook: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        failures[hook] = f"{type(error).__name__}: {error}"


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

    def wrap(self, module: str, path: str, hook: Hook) -> None:
        """One that this release of the library lacks is recorded, and the others go on."""
        with recorded(f"{module}.{path}"):
            holder, _, name = path.rpartition(".")
            owner = operator.attrgetter(holder)(sys.modules[module]) if holder else sys.modules[module]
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
        if recorder.is_brief:
            if torch.nn.Module.__call__ is self.observed_call:
                torch.nn.Module.__call__ = self.plain_call  # for good, since swapping it is slow
            return
        module = model if isinstance(model, torch.nn.Module) else None
        if recorder.updates == 0 and module is not None and all(module is not m for m in recorder.called):
            recorder.called.append(module)
            recorder.state.models.remember_shards(module)
        if not torch.is_grad_enabled():
            GATE.reach_in_a_hook("evaluation")
        elif recorder.window is None or not recorder.window.passes:  # Lightning's passes are in a closure
            GATE.reach_in_a_hook("step")
        elif recorder.window.backward:
            GATE.reach_in_a_hook("accumulation")
        with self.inside():
            if not torch.is_grad_enabled():
                recorder.evaluations.count()
                yield from self.in_evaluation(recorder)
                return
            begun = self.open_pass = recorder.begin_pass(module)
            begun.read_arguments(args, kwargs)
            output = yield
            self.open_pass = None
            recorder.end_pass(begun, output)
        GATE.reach_in_a_hook("forward")

    def in_evaluation(self, recorder: Recorder) -> Observation:
        """Only the first few are watched, since reading the RNGs costs as much as a small pass."""
        is_watched = recorder.evaluations.watched < MOST_WATCHED
        recorder.evaluations.watched += 1
        before = recorder.state.generators.read() if is_watched else {}
        yield
        if is_watched:
            recorder.evaluations.note_draws(before, recorder.state.generators.read())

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
        GATE.reach_in_a_hook("backward")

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
            GATE.reach_in_a_hook("update")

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
            except FromHandler as carrier:
                raise carrier.error from None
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

    def load_optimizer(self, recorder: Recorder, args: Args, kwargs: Keywords) -> Observation:
        recorder.warm_up.was_loaded = recorder.observer.run.has_read or recorder.observer.first > 0
        yield from self.made_optimizer(recorder, args, kwargs)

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
        if not recorder.is_starting or self.depth > 0:
            return
        keys = list(args[1] if len(args) > 1 else kwargs.get("state_dict", {}))
        load = describe_load(args[0], keys, (yield))
        self.trainer_pid = os.getpid()
        recorder.output.update_place()
        recorder.loaded()
        if load is not None:
            recorder.loads.add(load)

    def set_generator(self, which: str, recorder: Recorder, _: Args, __: Keywords) -> Observation:
        if self.depth > 0 or recorder.is_brief:
            return
        generators = recorder.state.generators
        before = generators.mark("between")
        yield
        # It is restored even if it had that state already.
        after = generators.mark(None)
        changed = {name: state for name, state in after.items() if name == which or before.get(name) != state}
        if changed and recorder.updates > 0 and recorder.warm_up.was_loaded:
            recorder.output.write("state", state={"rng": changed})
        if recorder.updates == 0 and changed:
            recorder.output.write("state", state={"rng": changed})
            for drawn in generators.drawn.values():
                drawn -= set(changed)

    def get_generator(self, recorder: Recorder, _: Args, __: Keywords) -> Observation:
        if self.depth == 0 and recorder.updates > 0 and not recorder.is_brief:
            recorder.output.write("state", state={"rng": recorder.state.generators.read()})
        yield

    def in_loader(self, recorder: Recorder, place: str | None) -> Observation:
        outermost = self.depth == 0 and not recorder.is_brief
        if outermost and torch.is_grad_enabled():
            recorder.observer.tell("on_loader")
        if outermost:
            recorder.state.generators.mark("between")
        with self.inside():
            yield
        if outermost:
            recorder.state.generators.mark(place)

    def start_epoch(self, recorder: Recorder, _: Args, __: Keywords) -> Observation:
        """Every loader draws a seed for its workers, even if it has none. The batches show if it matters."""
        is_evaluation = self.depth == 0 and not torch.is_grad_enabled() and not recorder.is_brief
        if self.depth == 0 and torch.is_grad_enabled() and not recorder.is_brief:
            recorder.observer.tell("on_iterator")
        before = recorder.state.generators.read() if is_evaluation else {}
        yield from self.in_loader(recorder, None)
        if is_evaluation:
            recorder.evaluations.note_draws(before, recorder.state.generators.last)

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
        if isinstance(outcome, BaseException):
            return
        for_training = torch.is_grad_enabled() and not recorder.is_brief
        if for_training and discovery.current is not None:
            discovery.current.fetched(args[0])
        batch = recorder.observer.batch(outcome) if for_training and self.depth == 0 else outcome
        recorder.samples.delivered(args[0], batch, for_training)
        if for_training and self.depth == 0:
            GATE.reach_in_a_hook("data")
        if batch is not outcome:
            yield batch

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

    def wrap_generators(self, module: str, getter: str, setter: str, which: str) -> None:
        self.wrap(module, getter, self.get_generator)
        self.wrap(module, setter, functools.partial(self.set_generator, which))


def install() -> None:
    hooks = Hooks()
    scaler = "amp.GradScaler" if hasattr(torch.amp, "GradScaler") else "cuda.amp.GradScaler"
    loader = "utils.data.dataloader._BaseDataLoaderIter"
    for path, hook in [
        ("optim.Optimizer.__init__", hooks.made_optimizer),
        ("optim.Optimizer.__setstate__", hooks.load_optimizer),  # it ends load_state_dict
        ("optim.Optimizer.state_dict", hooks.save_optimizer),
        ("optim.lr_scheduler.LRScheduler.__init__", hooks.made_scheduler),
        ("optim.lr_scheduler.SequentialLR.__init__", hooks.made_scheduler),
        ("optim.lr_scheduler.ReduceLROnPlateau.__init__", hooks.made_scheduler),
        (scaler + ".__init__", hooks.made_scaler),
        (scaler + ".step", hooks.scaler_step),
        ("nn.Module.load_state_dict", hooks.load_model),
        ("autograd.backward", hooks.backward),
        (loader + ".__init__", hooks.start_epoch),
        ("utils.data.dataloader._MultiProcessingDataLoaderIter.__init__", hooks.start_epoch),
        (loader + "._reset", hooks.restart_epoch),
        (loader + "._next_index", hooks.request_batch),
        (loader + ".__next__", hooks.fetch_batch),
    ]:
        hooks.wrap("torch", path, hook)
    for module, which in [
        ("torch", "torch"),
        ("torch.random", "torch"),
        ("torch.cuda", ""),
        ("torch.cuda.random", ""),
    ]:
        hooks.wrap_generators(module, "get_rng_state", "set_rng_state", which)
    when_imported("random", lambda: hooks.wrap_generators("random", "getstate", "setstate", "python"))
    when_imported(
        "numpy.random", lambda: hooks.wrap_generators("numpy.random", "get_state", "set_state", "numpy")
    )

    def hide_shims() -> None:
        with recorded("torch._dynamo.eval_frame.skip_code"):
            hide_shims_from_compiler()

    when_imported("torch._dynamo", hide_shims)
    with recorded("torch.compile"):
        hooks.wrap_compile()
    ending.trace_actions.append(hooks.finish)
    os.register_at_fork(after_in_child=hooks.forked)
