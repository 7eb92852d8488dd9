"""Assembling what the hooks see into the events of a trace."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import torch

from .attributes import answer
from .digest import digest
from .heap_walk import Scopes
from .loads import Loads
from .models import parts_of
from .output import Output, Settings, Table
from .passes import Pass, inputs_of
from .pause import Pause
from .registry import parameters_of
from .samples import Samples
from .state import State


@dataclass
class Window:
    """What has happened since the last update."""

    passes: list[Pass] = field(default_factory=list)
    losses: list[torch.Tensor] = field(default_factory=list)
    backward: bool = False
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

    def answer(self, when: str) -> None:
        models: list[object] = [root.model for root in self.state.models.roots]
        answer(self.settings.attributes, when, models, self.state.wrappers, self.output)

    def loaded(self) -> None:
        """What came before a load was a rehearsal."""
        if self.updates == 0:
            self.window = self.start = None

    def made_optimizer(self, optimizer: torch.optim.Optimizer) -> None:
        self.output.update_place()
        self.state.optimizers.use(optimizer)
        self.scopes.note(forget_others=False)  # for a run that ends without a step
        self.models_changed = True
        self.loaded()

    def look(self) -> None:
        """Shows the whole state where the script may be saving it."""
        if self.updates > 0 and self.looked_at != self.updates:
            self.looked_at = self.updates
            self.scopes.note(forget_others=False)
            self.state.discover(self.scopes, self.called)
            self.output.write("state", state=self.state.whole())

    def open_window(self) -> Window:
        if self.window is not None:
            return self.window
        self.scopes.note(forget_others=True)
        if self.updates == 0 or self.models_changed:
            self.models_changed = False
            self.state.discover(self.scopes, self.called)
        if self.updates == 0:
            self.answer("start")
            self.start = self.state.whole(all_ranks_are_here=True)
        elif self.settings.pause_from is not None:
            if self.updates >= self.settings.pause_from:
                self.output.write("state", state=self.state.whole())
            if self.updates >= self.settings.pause_from or not self.settings.runs_free:
                self.pause.wait(self.output.place["rank"], self.updates)
        self.window = Window()
        return self.window

    def mark_draws(self) -> dict[str, str]:
        in_step = self.window is not None and any(each.reached for each in self.window.passes)
        return self.state.generators.mark("step" if in_step else "between")

    def begin_pass(self, model: torch.nn.Module | None) -> Pass:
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
        if isinstance(loss, torch.Tensor) and loss.numel() == 1:
            window.losses.append(loss.detach().clone())

    def is_rehearsal(self, optimizer: torch.optim.Optimizer) -> bool:
        """A step on zero gradients with no backward pass only makes the optimizer's state, to load into."""
        if self.window is not None and self.window.backward:
            return False
        gradients = (p.grad for p in parameters_of(optimizer) if p.grad is not None)
        return not any(getattr(each, "_local_tensor", each).to_dense().any() for each in gradients)

    def read_gradients(self, optimizer: torch.optim.Optimizer) -> None:
        named = self.state.updated_by(optimizer)
        if named is not None:
            gradients = {each.name: each.tensor.grad for each in named if each.component == "weights"}
            self.open_window().gradients = {k: digest(g) for k, g in gradients.items() if g is not None}

    def before_update(self, optimizer: torch.optim.Optimizer) -> None:
        window = self.open_window()
        self.state.optimizers.use(optimizer)
        window.inputs = self.state.inputs(optimizer)

    def begin_trace(self) -> None:
        self.output.open(backend=self.state.backend())
        if (report := self.loads.report()) is not None:
            self.output.write("load", **report)
        if self.start is not None:
            self.output.write("start", state=self.start)

    def after_update(self, optimizer: torch.optim.Optimizer, skipped: bool = False) -> None:
        window = self.open_window()
        rng = self.state.generators.mark("step")
        if self.updates == 0:
            self.begin_trace()
        self.state.keep()
        after: Table = {"rng": rng}
        if self.settings.gather:
            after = self.state.whole(all_ranks_are_here=True)
        else:
            for each in self.state.updated_by(optimizer) or []:
                after.setdefault(each.component, {})[each.name] = digest(each.tensor)
        inputs = {**inputs_of(window.passes or [Pass(rng, self.samples.last)]), **window.inputs}
        fields: Table = {"inputs": inputs, "drew": self.state.generators.take_draws(), "state": after}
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

    def finish(self) -> None:
        self.state.discover(self.scopes, self.called)
        if self.updates == 0:
            if self.start is None and self.state.optimizers.all():
                self.answer("start")
                self.start = self.state.whole()
            self.begin_trace()
        if self.start is not None:
            self.output.write("end", state=self.state.whole())
            self.answer("end")
