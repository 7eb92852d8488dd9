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
from .called import CalledModels
from .digest import STYLE, Shown, digest, digest_later, settle
from .evaluations import Evaluations
from .held_frames import HeldFrames
from .labels import labels_behind
from .loads import Loads
from .models import Named, parts_of
from .passes import Pass, inputs_of
from .rounding import coarsest_type, nudge
from .samples import Samples
from .side_optimizers import SideOptimizers, lines_that_led_here
from .state import State, changed_by
from .variables import Scopes
from .warm_up import WarmUp


@dataclass
class Window:
    """What has happened since the last update."""

    passes: list[Pass] = field(default_factory=list)
    losses: list[Shown] = field(default_factory=list)
    labels: list[Shown] = field(default_factory=list)
    backward: bool = False
    was_open: bool = False  # when the run began, which then found gradients before its first backward pass
    restart: Table | None = None  # the whole state, if the updates before it may have been a warm-up
    inputs: Table = field(default_factory=dict)
    optimizers: dict[int, torch.optim.Optimizer] = field(default_factory=dict)  # that make the update
    joined_in: str = ""  # the call in which their steps make one update
    names: dict[int, str] | None = None  # of the weights
    gradients: Table | None = None
    overflow: Shown = 0  # a fused optimizer is told so by the scaler, and skips its step itself


class Recorder:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.output = Output(settings.folder)
        self.state = State()
        STYLE.as_parts, STYLE.as_files = settings.gather, settings.hashes_as_files
        self.loads, self.samples, self.pause = Loads(), Samples(), Pause(settings.folder)
        self.updates = 0
        self.window: Window | None = None
        self.start: Table | None = None
        self.scopes, self.held = Scopes(), HeldFrames()
        self.models_changed = False
        self.called = CalledModels()
        self.looked_at = -1
        self.evaluations, self.warm_up = Evaluations(), WarmUp(settings.warm_up_sites)
        self.side = SideOptimizers(settings.side_optimizers, discovery.current is not None)
        self.weights: Table = {}  # after the last update
        self.updated: dict[object, list[Named]] = {}  # by optimizers; a brief trace does not look again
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
        self.side.note_made(optimizer, [each for _, each in self.state.optimizers.alive()], self.updates)
        if optimizer in self.side:
            return
        self.output.update_place()
        ADAPTER.state, ADAPTER.discover = self.state, self.discover
        self.observer.has_optimizer = True
        self.observer.held_frames = lambda: list(self.scopes.frames.values())
        stages = {line.strip() for line in self.settings.stage_optimizers}
        if stages and not self.state.optimizers.knows(optimizer) and stages & set(lines_that_led_here()):
            self.state.optimizers.begin_stage()
        self.state.optimizers.use(optimizer)
        self.scopes.note(forget_others=False)  # for a run that ends without a step
        self.models_changed, self.updated = True, {}
        self.loaded()

    def look(self) -> None:
        """Shows the whole state where the script may be saving it."""
        if self.updates > 0 and self.looked_at != self.updates and not self.is_brief:
            self.looked_at = self.updates
            self.held.release_returned()
            self.held.note()
            self.discover()
            self.output.write("state", state=self.state.whole())

    def find_models(self) -> None:
        self.models_changed = False
        self.state.discover(self.scopes, self.called, may_have_dropped=self.updates > 0)

    def open_window(self) -> Window:
        if self.window is not None:
            return self.window
        self.scopes.note(forget_others=True)
        self.held.release_returned()
        self.held.note()
        restart = self.state_after_warm_up()
        if self.updates == 0 or self.models_changed:
            self.find_models()
        if self.updates == 0:
            self.answer("start")
            self.start = self.state.whole()
            if self.settings.nudges_weights:
                nudge(self.state.trained())
        elif self.settings.pause_from is not None:
            is_warming_up = restart is not None or self.warm_up.is_under_way(self.updates)
            updates = 0 if is_warming_up else self.updates - self.warm_up.count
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
        now = settle({name: digest_later(tensor) for name, tensor in named.items()})
        if not self.warm_up.has_ended(self.updates, self.start.get("weights", {}), self.weights, now):
            return None
        self.discover()
        return self.state.whole()

    def settle_warm_up(self, window: Window) -> None:
        if window.restart is not None and self.warm_up.is_new_site():
            self.warm_up.undo(self.updates)
            self.observer.undo(self.updates)
            sites = sorted(self.warm_up.undone)
            self.output.write("undone", state=window.restart, sites=sites, **self.load_report())
            self.state.generators.take_draws()
            if discovery.current is not None and self.output.place["rank"] == 0:
                discovery.current.undo_warm_up()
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

    def backward(self, loss: object, is_over: bool = False) -> None:
        """It is about to begin, unless a graph has made it."""
        window = self.open_window()
        if self.updates == 0 and not window.backward and not is_over:
            window.was_open = any(each.grad is not None for each in self.state.trained())
        window.backward = True
        self.held.release_returned()
        self.state.optimizers.note_backward()
        self.observer.backward()
        if isinstance(loss, torch.Tensor) and loss.numel() == 1:
            window.losses.append(digest_later(loss.detach().reshape(())))
            if self.settings.looks_at_start and self.updates == 0:
                self.observer.run.notes["precision"] = coarsest_type(loss)
            window.labels = labels_behind(loss, set(self.samples.storages)) if not self.is_brief else []

    def names_of_weights(self) -> dict[int, str]:
        window = self.open_window()
        if window.names is None:
            window.names = {id(e.tensor): e.name for e in self.state.tensors() if e.component == "weights"}
        return window.names

    def gradients_of(self, parameters: list[torch.Tensor]) -> Table:
        if self.is_brief:
            return {}
        names = self.names_of_weights()
        return {
            names[id(p)]: digest_later(p.grad) for p in parameters if id(p) in names and p.grad is not None
        }

    def read_gradients(self, optimizer: torch.optim.Optimizer) -> None:
        window = self.open_window()
        if not self.is_brief:
            window.gradients = window.gradients or {}
            window.gradients.update(
                self.gradients_of([p for g in optimizer.param_groups for p in g["params"]])
            )

    def end_if_due(self) -> None:
        """Only at an update is all that follows the last one sure to be over, such as a save."""
        if self.open_window().restart is not None or self.warm_up.is_under_way(self.updates):
            return
        if self.pause.is_time_to_end(self.updates - self.warm_up.count, self.settings):
            self.pause.end(self.output.place)

    def take_part(self, optimizer: torch.optim.Optimizer) -> None:
        window = self.open_window()
        window.optimizers[id(optimizer)] = optimizer
        # An evaluation with gradients may have opened the window before this optimizer was made.
        if self.state.optimizers.note_step(optimizer) or self.models_changed:
            self.find_models()
            window.names, self.updated = None, {}

    def read_inputs(self, optimizer: torch.optim.Optimizer | None) -> None:
        window = self.open_window()
        self.held.release_returned()
        if not self.is_brief:
            window.inputs = self.state.inputs(optimizer)

    def before_update(self, optimizer: torch.optim.Optimizer) -> None:
        self.end_if_due()
        self.take_part(optimizer)
        self.read_inputs(optimizer)
        if torch.is_tensor(overflow := vars(optimizer).get("found_inf")):
            self.open_window().overflow = digest_later(overflow.reshape(()))

    def before_engine_step(self, optimizer: torch.optim.Optimizer) -> None:
        self.before_update(optimizer)
        self.open_window().joined_in = "DeepSpeed"
        if not self.is_brief:
            self.names_of_weights()  # while DeepSpeed steps one group, it hides the others

    def one_of_several_steps(self, optimizer: torch.optim.Optimizer) -> None:
        is_first = not self.open_window().optimizers
        if is_first:
            self.end_if_due()
        self.take_part(optimizer)
        if is_first:
            self.open_window().joined_in = "backward"
            self.read_inputs(None)
        self.read_gradients(optimizer)

    def after_unseen_steps(self, optimizers: list[torch.optim.Optimizer], gradients: Table) -> None:
        """They were made inside a graph. The gradients may include those of other optimizers."""
        for each in optimizers:
            self.take_part(each)
        self.read_inputs(optimizers[0] if len(optimizers) == 1 else None)
        if gradients:
            own = {self.names_of_weights().get(id(each)) for each in changed_by(optimizers)}
            self.open_window().gradients = {name: each for name, each in gradients.items() if name in own}

    def begin_trace(self) -> None:
        self.output.open(backend=self.state.backend())
        if (report := self.loads.report()) is not None:
            self.output.write("load", **report)
        if self.start is not None:
            self.output.write("start", state=self.start)

    def changed_in(self, window: Window) -> Table:
        key = frozenset(window.optimizers)
        changed: Table = {}
        if not self.is_brief or key not in self.updated:
            self.updated[key] = self.state.updated_by(list(window.optimizers.values()))
        for each in self.updated[key]:
            if not self.is_brief or each.component != "buffers":  # a buffer may have been replaced since
                changed.setdefault(each.component, {})[each.name] = digest_later(each.tensor)
        return changed

    def after_update(self, skipped: bool = False) -> None:
        window = self.open_window()
        is_brief = self.is_brief
        rng = self.state.generators.mark("step") if not is_brief else {}
        if self.updates == 0:
            self.begin_trace()
        self.settle_warm_up(window)
        self.write_evaluations()
        self.state.keep()
        after: Table = {"rng": rng} if rng else {}
        after.update(self.changed_in(window))
        self.weights = after.get("weights", {})
        inputs = {**inputs_of(window.passes or [Pass(rng, self.samples.last)]), **window.inputs}
        if window.joined_in:
            inputs["other"]["steps joined in"] = window.joined_in
        if "data" in inputs:
            inputs["data"].update({f"batch/labels {i + 1}": each for i, each in enumerate(window.labels)})
        fields: Table = {"inputs": inputs, "drew": self.state.generators.take_draws(), "state": after}
        if is_brief:
            fields, inputs = {"state": after}, {"scaler": self.state.scaler()}
        if window.gradients is not None:
            fields["gradients"] = window.gradients
        if window.was_open:
            fields["window_was_open"] = True
        losses: Table = {str(index): each for index, each in enumerate(window.losses)}
        look = settle({"fields": fields, "losses": losses, "overflow": window.overflow})
        if losses and not skipped and not look["overflow"]:
            # A loss that is not finite beside others belongs to a step that the script itself skipped.
            parts = list(map(float, losses.values()))
            scales = (value for key, value in inputs.get("scaler", {}).items() if key.endswith("/scale"))
            fields["loss"] = sum(list(filter(math.isfinite, parts)) or parts) / (next(scales, 1) or 1)
        self.output.write("step", **fields)
        self.updates += 1
        self.window = None
        self.held.note_update()
        self.called.note_update()
        if discovery.current is not None:
            steps, rank = self.updates - self.warm_up.count, self.output.place["rank"]
            origin = self.side.origin_of(list(window.optimizers.values()))
            discovery.current.stepped(steps, rank, may_warm_up=self.is_starting, optimizer=origin)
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
