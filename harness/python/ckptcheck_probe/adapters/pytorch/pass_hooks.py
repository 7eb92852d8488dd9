"""The outermost forward passes, and the backward passes."""

from __future__ import annotations

import threading

import torch

from ...core.signal_gate import GATE
from .attachment import Args, Attachment, Capture, Keywords
from .passes import Pass
from .recorder import Recorder
from .shim import Function, Observation
from .step_hooks import StepHooks

MOST_WATCHED = 4


def loss_in(args: Args, kwargs: Keywords) -> object:
    return args[0] if args else kwargs.get("tensors")


def capture_module(capture: Capture, args: Args, kwargs: Keywords) -> None:
    if capture.arguments is None:
        capture.model, capture.arguments = args[0], (args[1:], dict(kwargs))


def capture_function(capture: Capture, args: Args, kwargs: Keywords) -> None:
    capture_module(capture, (None, *args), kwargs)


def capture_backward(capture: Capture, args: Args, kwargs: Keywords) -> None:
    loss = loss_in(args, kwargs)
    capture.losses.append(loss.detach() if isinstance(loss, torch.Tensor) and loss.numel() == 1 else None)


class PassHooks:
    def __init__(self, attachment: Attachment, steps: StepHooks) -> None:
        self.attachment, self.steps = attachment, steps
        self.open_pass: Pass | None = None

    def observe_modules(self) -> None:
        own = self.attachment
        own.plain_call = torch.nn.Module.__call__
        own.observed_call = own.shim(own.plain_call, self.call_module, self.takes_over, capture_module)
        torch.nn.Module.__call__ = own.observed_call

    def observe_function(self, compiled: Function) -> Function:
        """A compiled function hides the modules that it calls, so it counts as one."""
        return self.attachment.shim(compiled, self.call_compiled, captured=capture_function)

    def observe_backward(self, original: Function) -> Function:
        return self.attachment.shim(original, self.backward, self.follows_a_pass, capture_backward)

    def takes_over(self, recorder: Recorder, args: Args) -> bool:
        """The loop may run on another thread than the one that made the optimizer."""
        own = self.attachment
        is_free = recorder.start is None or own.thread is None or not own.thread.is_alive()
        if not is_free or own.depth > 0 or not torch.is_grad_enabled():
            return False
        parameters = set(map(id, torch.nn.Module.parameters(args[0])))
        if not parameters or parameters.isdisjoint(map(id, recorder.state.trained())):
            return False
        own.thread = threading.current_thread()
        return True

    def follows_a_pass(self, recorder: Recorder, _: Args) -> bool:
        has_passes = recorder.is_brief or (recorder.window is not None and bool(recorder.window.passes))
        return self.attachment.depth == 0 and has_passes

    def forward(self, recorder: Recorder, model: object, args: Args, kwargs: Keywords) -> Observation:
        own = self.attachment
        if own.depth > 0 or own.observed_call is None:
            return
        if recorder.is_brief:
            if torch.nn.Module.__call__ is own.observed_call:
                torch.nn.Module.__call__ = own.plain_call  # for good, since swapping it is slow
            return
        step = self.steps.innermost()
        if self.steps.enclosed is not None or (step is not None and not step.has_closure):
            return  # an optimizer may compile its own arithmetic
        recorder.held.release_returned()
        module = model if isinstance(model, torch.nn.Module) else None
        if module is not None and recorder.called.note_call(module, recorder.updates == 0):
            recorder.state.models.remember_shards(module)
        if not torch.is_grad_enabled():
            GATE.reach_in_a_hook("evaluation")
        elif recorder.window is None or not recorder.window.passes:  # Lightning's passes are in a closure
            GATE.reach_in_a_hook("step")
        elif recorder.window.backward:
            GATE.reach_in_a_hook("accumulation")
        with own.inside():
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
        yield from self.forward(recorder, None, args, kwargs)

    def backward(self, recorder: Recorder, args: Args, kwargs: Keywords) -> Observation:
        own = self.attachment
        if own.observed_call is None or own.depth > (self.open_pass is not None):
            return
        if recorder.side.owns_backward(loss_in(args, kwargs)):
            return
        if self.open_pass is not None:
            self.open_pass.reached = True
        recorder.backward(loss_in(args, kwargs))
        with own.inside(), self.steps.enclosing() as enclosed:
            yield
        GATE.reach_in_a_hook("backward")
        if enclosed.has_stepped and self.steps.innermost() is None:
            self.steps.end_update(recorder)
