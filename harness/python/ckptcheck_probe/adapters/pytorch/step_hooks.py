"""Where an update begins and ends: in an optimizer's step, or in a call that encloses several."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch.optim import optimizer as optimizers

from ...core.lines import FromHandler
from ...core.signal_gate import GATE
from . import zero
from .attachment import Args, Attachment, Keywords
from .recorder import Recorder
from .rehearsals import is_rehearsal
from .shim import Function, Observation


@dataclass
class Step:
    counts: bool
    has_closure: bool


@dataclass
class Enclosed:
    """A backward pass or a step of DeepSpeed's engine. All optimizers that step in it make one update."""

    has_stepped: bool = False
    was_skipped: bool = False


def steps_under_way() -> int:
    codes = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
    return sum(code.co_filename == optimizers.__file__ and "wrapper" in code.co_name for code in codes)


class StepHooks:
    def __init__(self, attachment: Attachment) -> None:
        self.attachment = attachment
        self.steps: list[Step] = []  # under way
        self.enclosed: Enclosed | None = None
        self.lock = threading.RLock()  # autograd has a thread for each device
        self.keys: tuple[int, int] | None = None  # of our two among PyTorch's global hooks

    def register(self) -> None:
        __import__("torch._dynamo")
        self.keys = (
            optimizers.register_optimizer_step_pre_hook(self.guarded(self.before_step)).id,
            optimizers.register_optimizer_step_post_hook(self.guarded(self.after_step)).id,
        )

    def guarded(self, hook: Callable[[torch.optim.Optimizer, Args, Keywords], None]) -> Function:
        def call(optimizer: torch.optim.Optimizer, args: Args, kwargs: Keywords) -> None:
            try:
                hook(optimizer, args, kwargs)
            except FromHandler as carrier:
                raise carrier.error from None
            except Exception as error:
                self.attachment.give_up(error)

        # The compiler breaks its graph here. Where it may not, graph_hooks.py puts other hooks in.
        disabled: Function = torch._dynamo.disable(call)
        return disabled

    def innermost(self) -> Step | None:
        if self.steps and self.attachment.is_own_thread():
            del self.steps[steps_under_way() :]  # one that raised never reached its second hook
        return self.steps[-1] if self.steps else None

    def admits(self, recorder: Recorder, args: Args) -> bool:
        is_in_turn = self.enclosed is not None or self.attachment.depth == 0
        return is_in_turn and recorder.state.optimizers.knows(args[0])

    def before_step(self, optimizer: torch.optim.Optimizer, args: Args, kwargs: Keywords) -> None:
        if self.attachment.capture is not None:
            self.attachment.capture.optimizers.append(optimizer)
        if (recorder := self.attachment.current(self.admits, args)) is None or optimizer in recorder.side:
            return
        if self.enclosed is not None:
            self.enclosed.has_stepped, self.attachment.trainer_pid = True, os.getpid()
            with self.lock:
                recorder.one_of_several_steps(optimizer)
            return
        has_closure = any(map(callable, [*args[1:], *kwargs.values()]))
        if self.steps:
            del self.steps[max(steps_under_way() - 1, 0) :]
        counts = not self.steps and (has_closure or not is_rehearsal(optimizer, recorder))
        self.steps.append(Step(counts, has_closure))
        if counts:
            self.attachment.trainer_pid = os.getpid()
            recorder.before_update(optimizer)
            if not has_closure:
                recorder.read_gradients(optimizer)

    def after_step(self, optimizer: torch.optim.Optimizer, args: Args, _: Keywords) -> None:
        recorder = self.attachment.current(self.admits, args)
        if recorder is not None and optimizer in recorder.side:
            recorder.window = None  # its passes belong to no step
            return
        if recorder is None or self.enclosed is not None or not self.steps:
            return
        if (step := self.steps.pop()).counts:
            if step.has_closure:
                recorder.read_gradients(optimizer)
            self.end_update(recorder)

    def end_update(self, recorder: Recorder, skipped: bool = False) -> None:
        self.attachment.trainer_pid = os.getpid()
        recorder.after_update(skipped)
        GATE.reach_in_a_hook("update")

    @contextlib.contextmanager
    def enclosing(self) -> Iterator[Enclosed]:
        outer, self.enclosed = self.enclosed, Enclosed()
        try:
            yield self.enclosed
        finally:
            self.enclosed = outer

    def scaler_step(self, recorder: Recorder, args: Args, kwargs: Keywords) -> Observation:
        """A step that the scaler skips is still one of the script's steps."""
        optimizer, before = args[1] if len(args) > 1 else kwargs["optimizer"], recorder.updates
        if isinstance((yield), BaseException) or recorder.updates != before or optimizer in recorder.side:
            return
        if self.enclosed is not None:
            self.enclosed.was_skipped = not self.enclosed.has_stepped
        elif self.innermost() is None:
            optimizer = getattr(optimizer, "_optimizer", optimizer)
            recorder.before_update(optimizer)
            recorder.read_gradients(optimizer)
            recorder.after_update(skipped=True)

    def engine_step(self, recorder: Recorder, args: Args, _: Keywords) -> Observation:
        """DeepSpeed steps one group at a time, and none after an overflow, which it counts as a step."""
        engine = args[0]
        if (optimizer := zero.optimizer_in(engine)) is None:
            return
        skipped_before = engine.skipped_steps
        recorder.before_engine_step(optimizer)
        with self.enclosing() as enclosed:
            outcome = yield
        if not isinstance(outcome, BaseException):
            self.end_update(recorder, enclosed.was_skipped or engine.skipped_steps > skipped_before)
