"""Where a script makes, saves and loads its optimizers, schedulers, scalers, models and RNGs."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable

from . import zero
from .attachment import Args, Attachment, Keywords
from .loads import describe_load
from .recorder import Recorder
from .shim import Observation
from .step_hooks import StepHooks


class StateHooks:
    def __init__(self, attachment: Attachment, steps: StepHooks, observe_modules: Callable[[], None]) -> None:
        self.attachment, self.steps, self.observe_modules = attachment, steps, observe_modules

    def made_optimizer(self, recorder: Recorder, args: Args, _: Keywords) -> Observation:
        """Nothing is training until there is an optimizer, so only now are modules observed."""
        if isinstance((yield), BaseException):
            return
        self.attachment.trainer_pid, self.attachment.thread = os.getpid(), threading.current_thread()
        recorder.made_optimizer(args[0])
        if self.attachment.observed_call is None:
            self.steps.register()
            self.observe_modules()

    def load_optimizer(self, recorder: Recorder, args: Args, kwargs: Keywords) -> Observation:
        recorder.warm_up.was_loaded = recorder.observer.may_have_resumed()
        yield from self.made_optimizer(recorder, args, kwargs)

    def made_engine(self, recorder: Recorder, args: Args, _: Keywords) -> Observation:
        if not isinstance((yield), BaseException):
            zero.adopt(args[0])
            recorder.models_changed = True

    def made_scheduler(self, recorder: Recorder, args: Args, _: Keywords) -> Observation:
        yield
        if getattr(args[0], "optimizer", None) not in recorder.side:
            recorder.state.schedulers.use(args[0])

    def made_scaler(self, recorder: Recorder, args: Args, _: Keywords) -> Observation:
        if not isinstance((yield), BaseException):
            recorder.state.scalers.use(args[0])

    def save_optimizer(self, recorder: Recorder, _: Args, __: Keywords) -> Observation:
        if self.attachment.depth == 0 and self.steps.enclosed is None and self.steps.innermost() is None:
            recorder.look()
        yield

    def load_model(self, recorder: Recorder, args: Args, kwargs: Keywords) -> Observation:
        if not recorder.is_starting or self.attachment.depth > 0:
            return
        keys = list(args[1] if len(args) > 1 else kwargs.get("state_dict", {}))
        load = describe_load(args[0], keys, (yield))
        self.attachment.trainer_pid = os.getpid()
        recorder.output.update_place()
        recorder.loaded()
        if load is not None:
            recorder.loads.add(load)

    def set_generator(self, which: str, recorder: Recorder, _: Args, __: Keywords) -> Observation:
        if self.attachment.depth > 0 or recorder.is_brief:
            return
        generators = recorder.state.generators
        before = generators.mark("between")
        yield
        # It is restored even if it had that state already.
        after = generators.mark(None)
        changed = {name: state for name, state in after.items() if name == which or before.get(name) != state}
        if changed and recorder.updates > 0 and recorder.warm_up.may_have_loaded(recorder.updates):
            recorder.output.write("state", state={"rng": changed})
        if recorder.updates == 0 and changed:
            recorder.output.write("state", state={"rng": changed})
            for drawn in generators.drawn.values():
                drawn -= set(changed)

    def get_generator(self, recorder: Recorder, _: Args, __: Keywords) -> Observation:
        if self.attachment.depth == 0 and recorder.updates > 0 and not recorder.is_brief:
            recorder.output.write("state", state={"rng": recorder.state.generators.read()})
        yield
