"""Assembling what the hooks see into the events of a trace."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import torch

from ... import discovery
from ...core.observer import observer
from ...core.output import Output, Settings, Table
from ...core.pause import Pause
from .adapter import ADAPTER
from .attributes import answer
from .digest import digest
from .evaluations import Evaluations
from .labels import labels_behind
from .loads import Loads
from .models import Named, parts_of
from .passes import Pass, inputs_of
from .registry import parameters_of
from .rounding import coarsest_type, nudge
from .samples import Samples
from .state import State
from .variables import Scopes
from .warm_up import WarmUp


@dataclass
class Window:
    """What has happened since the last update."""

    passes: list[Pass] = field(default_factory=list)
    losses: list[torch.Tensor] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    backward: bool = False
    restart: Table | None = None  # the whole state, if the updates before it may have been a warm-up
    inputs: Table = field(default_factory=dict)
    gradients: Table | None = None


class Recorder:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.output = Output(settings.folder)
        self.state = State(settings.gather)
        self.loads, self.samples, self.pause = Loads(), Samples(), Pause(settings.folder)
        self.updates = 0
        self.window: Window | None = None
        self.start: Table | None = None
        self.scopes = Scopes()
        self.models_changed = False
        # Kept to the end: freeing DDP just after a collective can deadlock with gloo's threads.
        self.called: list[torch.nn.Module] = []
        self.looked_at = -1
        self.evaluations, self.warm_up = Evaluations(), WarmUp()
        self.weights: Table = {}  # after the last update
        self.updated: dict[int, list[Named]] = {}  # by optimizer; a brief trace does not look for them again
        self.observer = observer()

    def discover(self) -> None:
        self.scopes.note(forget_others=False)
        self.state.discover(self.scopes, self.called)

    @property
    def is_starting(self) -> bool:
        """Whether a load may still be the resume's own."""
        return self.updates == 0 or self.warm_up.may_be_undone(self.updates)

    @property
    def is_brief(self) -> bool:
        """A long experiment shows less once it is under way."""
        return self.settings.brief_after is not None and self.observer.run.updates > self.settings.brief_after

    def answer(self, when: str) -> None:
        models: list[object] = [root.model for root in self.state.models.roots]
        answer(self.settings.attributes, when, models, self.state.wrappers, self.output)

    def loaded(self) -> None:
        """What came before a load was a rehearsal."""
        if self.updates == 0:
            self.window = self.start = None

    def made_optimizer(self, optimizer: torch.optim.Optimizer) -> None:
        self.output.update_place()
        ADAPTER.state, ADAPTER.discover = self.state, self.discover
        self.observer.has_optimizer = True
        self.observer.held_frames = lambda: list(self.scopes.frames.values())
        self.state.optimizers.use(optimizer)
        self.scopes.note(forget_others=False)  # for a run that ends without a step
        self.models_changed, self.updated = True, {}
        self.loaded()

    def look(self) -> None:
        """Shows the whole state where the script may be saving it."""
        if self.updates > 0 and self.looked_at != self.updates and not self.is_brief:
            self.looked_at = self.updates
            self.discover()
            self.output.write("state", state=self.state.whole())

    def open_window(self) -> Window:
        if self.window is not None:
            return self.window
        self.scopes.note(forget_others=True)
        restart = self.state_after_warm_up()
        if self.updates == 0 or self.models_changed:
            self.models_changed = False
            self.state.discover(self.scopes, self.called)
        if self.updates == 0:
            self.answer("start")
            self.start = self.state.whole(all_ranks_are_here=True)
            if self.settings.nudges_weights:
                nudge(self.state.trained())
        elif self.settings.pause_from is not None:
            updates = 0 if restart is not None else self.updates - self.warm_up.count
            if updates >= self.settings.pause_from:
                self.output.write("state", state=self.state.whole())
            if updates >= self.settings.pause_from or not self.settings.runs_free:
                self.pause.wait(self.output.place["rank"], updates)
        self.window = Window(restart=restart)
        return self.window

    def state_after_warm_up(self) -> Table | None:
        if self.start is None or not self.warm_up.may_be_undone(self.updates) or not self.weights:
            return None
        # One tensor that is as the update left it shows that nothing was put back.
        name, after = next(iter(self.weights.items()))
        named = {each.name: each.tensor for each in self.state.tensors() if each.name in self.weights}
        if name in named and digest(named[name]) == after != self.start.get("weights", {}).get(name):
            return None
        now = {name: digest(tensor) for name, tensor in named.items()}
        if not self.warm_up.has_ended(self.start.get("weights", {}), self.weights, now):
            return None
        self.discover()
        return self.state.whole()

    def settle_warm_up(self, window: Window) -> None:
        if window.restart is not None and self.warm_up.is_new_site():
            self.warm_up.undo(self.updates)
            self.observer.undo(self.updates)
            self.output.write("undone", state=window.restart, **self.load_report())
            self.state.generators.take_draws()
        if self.warm_up.note_update(self.updates):
            self.observer.undo(-self.warm_up.count)
            self.warm_up.count = 0
            self.output.write("redone")

    def load_report(self) -> Table:
        report = self.loads.report()
        return {"load": report} if report is not None else {}

    def write_evaluations(self) -> None:
        if (event := self.evaluations.take()) is not None:
            self.output.write("evaluation", **event)

    def mark_draws(self) -> dict[str, str]:
        in_step = self.window is not None and any(each.reached for each in self.window.passes)
        return self.state.generators.mark("step" if in_step else "between")

    def begin_pass(self, model: torch.nn.Module | None) -> Pass:
        self.observer.tell("on_pass")
        window = self.open_window()
        begun = Pass(self.mark_draws(), self.samples.last)
        if model is not None:
            begun.other["modules in training mode"] = sum(part.training for _, part in parts_of(model))
        window.passes.append(begun)
        return begun

    def end_pass(self, begun: Pass, output: object) -> None:
        if begun.watch(output):
            self.state.generators.mark("step")
        elif self.window is not None and len(self.window.passes) > 1:
            self.window.passes = [each for each in self.window.passes if each is not begun]

    def backward(self, loss: object) -> None:
        window = self.open_window()
        window.backward = True
        self.observer.backward()
        if isinstance(loss, torch.Tensor) and loss.numel() == 1:
            window.losses.append(loss.detach().clone())
            if self.settings.looks_at_start and self.updates == 0:
                self.observer.run.notes["precision"] = coarsest_type(loss)
            window.labels = labels_behind(loss, set(self.samples.storages)) if not self.is_brief else []

    def is_rehearsal(self, optimizer: torch.optim.Optimizer) -> bool:
        """A step on zero gradients with no backward pass only makes the optimizer's state, to load into."""
        if self.window is not None and self.window.backward:
            return False
        gradients = (p.grad for p in parameters_of(optimizer) if p.grad is not None)
        return not any(getattr(each, "_local_tensor", each).to_dense().any() for each in gradients)

    def read_gradients(self, optimizer: torch.optim.Optimizer) -> None:
        named = self.state.updated_by(optimizer) if not self.is_brief else None
        if named is not None:
            gradients = {each.name: each.tensor.grad for each in named if each.component == "weights"}
            self.open_window().gradients = {k: digest(g) for k, g in gradients.items() if g is not None}

    def before_update(self, optimizer: torch.optim.Optimizer) -> None:
        window = self.open_window()
        # Only now is all that follows the last update sure to be over, such as an evaluation and a save.
        if window.restart is None and self.pause.is_time_to_end(
            self.updates - self.warm_up.count, self.settings
        ):
            self.pause.end(self.output.place)
        self.state.optimizers.use(optimizer)
        window.inputs = self.state.inputs(optimizer) if not self.is_brief else {}

    def begin_trace(self) -> None:
        self.output.open(backend=self.state.backend())
        if (report := self.loads.report()) is not None:
            self.output.write("load", **report)
        if self.start is not None:
            self.output.write("start", state=self.start)

    def after_update(self, optimizer: torch.optim.Optimizer, skipped: bool = False) -> None:
        window = self.open_window()
        is_brief = self.is_brief
        rng = self.state.generators.mark("step") if not is_brief else {}
        if self.updates == 0:
            self.begin_trace()
        self.settle_warm_up(window)
        self.write_evaluations()
        self.state.keep()
        after: Table = {"rng": rng} if rng else {}
        if self.settings.gather:
            after = self.state.whole(all_ranks_are_here=True)
        else:
            if not is_brief or id(optimizer) not in self.updated:
                self.updated[id(optimizer)] = self.state.updated_by(optimizer) or []
            for each in self.updated[id(optimizer)]:
                if not is_brief or each.component != "buffers":  # a buffer may have been replaced since
                    after.setdefault(each.component, {})[each.name] = digest(each.tensor)
            self.weights = after.get("weights", {})
        inputs = {**inputs_of(window.passes or [Pass(rng, self.samples.last)]), **window.inputs}
        if "data" in inputs:
            inputs["data"].update({f"batch/labels {i + 1}": each for i, each in enumerate(window.labels)})
        fields: Table = {"inputs": inputs, "drew": self.state.generators.take_draws(), "state": after}
        if is_brief:
            fields, inputs = {"state": after}, {"scaler": self.state.scaler()}
        if window.gradients is not None:
            fields["gradients"] = window.gradients
        if window.losses and not skipped:
            # A loss that is not finite beside others belongs to a step that the script itself skipped.
            losses = [float(digest(each.reshape(()))) for each in window.losses]
            scales = (value for key, value in inputs.get("scaler", {}).items() if key.endswith("/scale"))
            fields["loss"] = sum(list(filter(math.isfinite, losses)) or losses) / (next(scales, 1) or 1)
        self.output.write("step", **fields)
        self.updates += 1
        self.window = None
        if discovery.current is not None:
            discovery.current.stepped(self.updates - self.warm_up.count, self.output.place["rank"])
        self.observer.updated()

    def finish(self) -> None:
        self.state.discover(self.scopes, self.called)
        if self.updates == 0:
            if self.start is None and self.state.optimizers.all():
                self.answer("start")
                self.start = self.state.whole()
            self.begin_trace()
        if self.start is not None:
            self.write_evaluations()
            self.output.write("end", state=self.state.whole())
            self.answer("end")
