"""Steps that run no Python: those in a function compiled with `fullgraph=True`, and in a CUDA graph."""

from __future__ import annotations

import contextlib
import types
import weakref
from collections.abc import Iterator

import torch
from torch.optim import optimizer as optimizers

from ...core.output import Table
from ...core.signal_gate import GATE
from .adapter import ADAPTER
from .attachment import Args, Attachment, Capture, Keywords
from .digest import settle
from .pass_hooks import PassHooks
from .recorder import Recorder
from .shim import Function, Observation, observed
from .step_hooks import StepHooks

traced_steps: list[torch.optim.Optimizer] = []


def note_traced_step(optimizer: torch.optim.Optimizer, _: Args, __: Keywords) -> None:
    """The compiler traces this without a break, and repeats the append after each run of its graph."""
    traced_steps.append(optimizer)


def do_nothing(_: torch.optim.Optimizer, __: Args, ___: Keywords) -> None:
    pass


class GraphHooks:
    def __init__(self, attachment: Attachment, steps: StepHooks, passes: PassHooks) -> None:
        self.attachment, self.steps, self.passes = attachment, steps, passes
        self.captures: weakref.WeakKeyDictionary[object, Capture] = weakref.WeakKeyDictionary()

    def observe_compile(self, original: Function) -> Function:
        def unobserved(_: Recorder, __: Args, ___: Keywords) -> Observation:
            with self.attachment.inside():  # the wrapper of a module binds its __call__ for good
                yield

        def compile_and_observe(*args: object, **kwargs: object) -> object:
            result = original(*args, **kwargs)
            if not isinstance(result, types.FunctionType) or not hasattr(
                result, "_torchdynamo_orig_callable"
            ):
                return result
            function = self.passes.observe_function(result)
            return self.observe_full_graph(function) if kwargs.get("fullgraph") else function

        compile_and_observe.__dict__.update(__wrapped__=original)
        compile_and_observe.__name__ = compile_and_observe.__qualname__ = "compile"
        compile_and_observe.__module__, compile_and_observe.__doc__ = "torch", original.__doc__
        return self.attachment.shim(compile_and_observe, unobserved)

    @contextlib.contextmanager
    def traceable_hooks(self, keys: tuple[int, int]) -> Iterator[list[torch.optim.Optimizer]]:
        """Gives the optimizers that have stepped, once it is over."""
        before, after = optimizers._global_optimizer_pre_hooks, optimizers._global_optimizer_post_hooks
        usual = before[keys[0]], after[keys[1]]
        before[keys[0]], after[keys[1]] = note_traced_step, do_nothing
        stepped: list[torch.optim.Optimizer] = []
        try:
            yield stepped
        finally:
            before[keys[0]], after[keys[1]] = usual
            stepped += traced_steps
            traced_steps.clear()

    def observe_full_graph(self, function: Function) -> Function:
        has_stepped: bool | None = None  # in any call so far

        def observe(_: Args, __: Keywords) -> Observation:
            nonlocal has_stepped
            # The graph must compile even if the probe has stopped observing.
            if self.steps.keys is None or not self.attachment.is_own_thread():
                return
            is_enclosed = self.steps.enclosed is not None or self.steps.innermost() is not None
            recorder = self.attachment.current() if not is_enclosed else None
            with self.traceable_hooks(self.steps.keys) as stepped:
                gradients = self.look_ahead(recorder, has_stepped) if recorder is not None else {}
                yield
            has_stepped = has_stepped or bool(stepped)
            if self.attachment.capture is not None:
                self.attachment.capture.optimizers += stepped
            elif recorder is not None and stepped and not self.attachment.off:
                recorder.after_unseen_steps(stepped, gradients)
                self.steps.end_update(recorder)

        return observed(function, observe, self.attachment.give_up)

    def look_ahead(self, recorder: Recorder, has_stepped: bool | None) -> Table:
        """The gradients, which the graph may clear, unless it is known to make no step."""
        has_gradients = recorder.window is not None and recorder.window.backward
        if has_stepped is False or not (has_stepped or has_gradients):
            return {}
        recorder.end_if_due()
        return recorder.gradients_of(recorder.state.trained()) if has_gradients else {}

    def begin_capture(self, _: Args, __: Keywords) -> Observation:
        if not isinstance((yield), BaseException):
            self.attachment.capture = Capture()

    def end_capture(self, args: Args, _: Keywords) -> Observation:
        yield
        capture, self.attachment.capture = self.attachment.capture, None
        self.captures.pop(args[0], None)
        # Any other graph is a piece of a pass, such as those of make_graphed_callables.
        if capture is not None and (capture.losses or capture.optimizers):
            self.captures[args[0]] = capture
            ADAPTER.has_graphed_step |= bool(capture.optimizers)

    def replay(self, recorder: Recorder, args: Args, _: Keywords) -> Observation:
        """The graph's tensors stay where they were at its capture, so they are read around it."""
        if (capture := self.captures.get(args[0])) is None:
            return
        GATE.reach_in_a_hook("step")
        is_pass = capture.arguments is not None and bool(capture.losses) and not recorder.is_brief
        begun = recorder.begin_pass(capture.model) if is_pass else None
        gradients = self.look_ahead(recorder, True) if capture.optimizers else {}
        if isinstance((yield), BaseException):
            return
        if begun is not None and capture.arguments is not None:
            begun.read_arguments(*capture.arguments)
            begun.reached = True
            recorder.end_pass(begun, None)
        for loss in capture.losses:
            recorder.backward(loss, is_over=True)
        if capture.optimizers:
            if capture.losses:  # gradients that the graph has cleared again say nothing
                late = settle(recorder.gradients_of(recorder.state.trained()))
                gradients = (
                    late if any(not str(each).endswith("0" * 16) and each for each in late.values()) else {}
                )
            recorder.after_unseen_steps(capture.optimizers, gradients)
            self.steps.end_update(recorder)
