"""Finding a JAX script's updates, and what each of them read and replaced.

An update is made when a variable that held the weights of a call that computes gradients comes to hold
others. That is so whether the call returns new weights or the script applies the gradients itself.
"""

from __future__ import annotations

import functools
from collections import deque
from dataclasses import dataclass, field
from types import FrameType

import jax

from ...core.frames import call_site, is_users, running_frames
from ...core.lines import Watch, loops_around
from ...core.output import Table
from ...core.scopes import loop_variables
from ...core.signal_gate import GATE
from ...core.step_trace import StepTrace
from .adapter import ADAPTER
from .arrays import Array, is_array, nudged, on_host
from .calls import Call, holders_of, inputs_of
from .components import component_of
from .layout import Layout, table_of
from .programs import Program
from .pytrees import Address, Node, arrays_of

MOST_CALLS = 64  # of one step, whose inputs are shown
MOST_FIRST_CALLS = 1024  # a script with no update by then changes its weights in a way that cannot be seen


@dataclass
class Window:
    """What has happened since the last update."""

    frames: list[FrameType]
    before: dict[Address, Node]
    has_read: bool
    calls: deque[Call] = field(default_factory=lambda: deque(maxlen=MOST_CALLS))
    roles: dict[Address, str] = field(default_factory=dict)
    watched: list[Node] = field(default_factory=list)
    site: object = None


def frames_to_the_loop() -> list[FrameType]:
    """A function that the loop calls for one step holds the new state sooner than the loop does."""
    frames = running_frames()
    own = (i for i, each in enumerate(frames) if is_users(each.f_code.co_filename) and loops_around(each))
    return frames[: max(own, default=len(frames)) + 1]


class Recorder:
    def __init__(self) -> None:
        self.layout = ADAPTER.layout = Layout()
        self.trace = StepTrace("jax", self.whole, jax.default_backend)
        self.observer = self.trace.observer
        self.window: Window | None = None
        self.watch: Watch | None = None
        self.sites: set[object] = set()  # of the calls that have led to an update
        self.held: dict[str, FrameType] = {}

    def hold_frames(self) -> None:
        """For a run that ends without a step, after its functions have returned."""
        if not self.observer.has_optimizer and self.window is None:
            own = (each for each in running_frames() if is_users(each.f_code.co_filename))
            self.held.update({each.f_code.co_name: each for each in own})

    def whole(self) -> Table:
        if self.trace.updates > 0:
            nodes = arrays_of(self.layout.frames)
            self.layout.note_later_changes(nodes)
            return self.layout.table(nodes)
        if self.observer.has_optimizer and self.window is None:  # another framework trains
            return {}
        return self.layout.guess(list(self.held.values()))

    def is_of_a_batch(self, program: Program, weights: dict[Address, Node], frames: list[FrameType]) -> bool:
        """A saliency map, an adversarial example or a PDE's residual differentiates by the data."""
        is_a_tree = program.roles.count("weight") > 1 and any(len(address) > 2 for address in weights)
        if is_a_tree or not self.layout.places.keys().isdisjoint(weights):
            return False
        passing = loop_variables(frames)
        return self.trace.updates > 0 or all(f"{scope}/{name}" in passing for scope, name, *_ in weights)

    def window_for(self, frames: list[FrameType], nodes: dict[Address, Node]) -> Window:
        has_read = self.observer.run.has_read
        if self.window is None or (self.trace.updates == 0 and self.window.has_read != has_read):
            self.layout.note_later_changes(nodes)
            self.window = Window(frames, nodes, has_read)
        elif frames[-1] is not self.window.frames[-1]:
            self.window.frames, self.window.before = frames, nodes
        return self.window

    def before(self, program: Program, arguments: list[Array]) -> list[Array] | None:
        """Gives the arguments to go on with, or None if the call is no part of a step."""
        if self.trace.updates == 0 and self.observer.run.pending > MOST_FIRST_CALLS:
            self.close()
            self.trace.is_off = True
            return None
        frames, site = frames_to_the_loop(), call_site()
        nodes = arrays_of(frames)
        holders = holders_of(program, arguments, nodes)
        roles = {node.address: role for each, role in zip(holders, program.roles) for node in each}
        weights = {
            n.address: n for each, role in zip(holders, program.roles) if role == "weight" for n in each
        }
        if not weights or program.updates is None or self.is_of_a_batch(program, weights, frames):
            return None

        window = self.window_for(frames, nodes)
        window.roles.update({address: role for address, role in roles.items() if address not in window.roles})
        window.roles.update(dict.fromkeys(weights, "weight"))
        if self.trace.updates == 0 and window.before is nodes:
            self.begin(program, window)
        if site in self.sites or not self.sites:
            if window.site == site:
                GATE.reach_in_a_hook("accumulation")
            else:
                self.trace.between_steps()
        # One array of each variable shows whether that variable was assigned.
        window.site, window.watched = site, list({a[:2]: node for a, node in weights.items()}.values())
        self.observer.tell("on_pass")
        self.observer.backward()
        inputs = inputs_of(program, arguments, holders) if not self.trace.is_brief else []
        window.calls.append(Call(program.updates, inputs))
        if self.trace.settings.nudges_weights and self.trace.updates == 0:
            return [
                nudged(each) if role == "weight" else each for each, role in zip(arguments, program.roles)
            ]
        return arguments

    def begin(self, program: Program, window: Window) -> None:
        labelled = ((node, component_of(node, window.roles.get(a, ""))) for a, node in window.before.items())
        self.trace.start = table_of([(node, component) for node, component in labelled if component])
        self.held = {}
        if self.trace.settings.looks_at_start:
            self.observer.run.notes["precision"] = program.precision

    def after(self, loss: Array | None) -> None:
        if (window := self.window) is None:
            return
        if loss is not None:
            call = window.calls[-1]
            call.losses = on_host(loss).astype("float64").reshape(call.updates, -1).mean(axis=1).tolist()
        lines = self.observer.run.lines
        if self.watch is not None:
            lines.drop(self.watch)
        own = {each.f_code for each in window.frames if is_users(each.f_code.co_filename)}
        self.watch = lines.watch(own.__contains__, functools.partial(self.on_line, window))
        GATE.reach_in_a_hook("backward")

    def on_line(self, window: Window, frame: FrameType, _event: str) -> None:
        with self.trace.guarded():
            if self.trace.updates == 0 and window.has_read != self.observer.run.has_read:
                self.close()  # that call was a warm-up, and the checkpoint comes only now
            elif any(is_array(now := each.current()) and now is not each.value for each in window.watched):
                self.close()
                self.update(window)
        _ = frame.f_locals  # or an emptied snapshot would be written back

    def close(self) -> None:
        if self.watch is not None:
            self.observer.run.lines.drop(self.watch)
        self.window = self.watch = None

    def update(self, window: Window) -> None:
        nodes = arrays_of(window.frames)
        replaced = {
            address: component_of(node, window.roles.get(address, ""))
            for address, node in nodes.items()
            if address not in window.before or window.before[address].value is not node.value
        }
        # Two variables may lead to one holder, as an nnx module and its state do.
        slots = {(id(nodes[a].parent.value), a[-1]): a for a in reversed(replaced)}  # type: ignore[union-attr]
        live = [
            (nodes[address], replaced[address]) for address in reversed(slots.values()) if replaced[address]
        ]
        self.layout.note_update(window.frames, live, window.before, nodes)
        self.observer.held_frames = lambda: self.layout.frames
        self.sites.add(window.site)

        last, is_brief = window.calls[-1], self.trace.is_brief
        count = last.updates
        inputs: Table = {}
        for back, call in enumerate(reversed(window.calls)):
            # Calls that make other numbers of updates have other batches, and yet may train alike.
            suffix = (f" (pass -{back + 1})" if back else "") + (f" ({count} updates)" if count > 1 else "")
            for component, part in call.table(replaced, suffix).items():
                inputs.setdefault(component, {}).update(part)
        steps: list[Table] = [{"loss": each} for each in last.losses] or [{} for _ in range(count)]
        if inputs:
            steps[0].update(inputs=inputs, drew={"step": list(inputs.get("rng", ()))})
        shown = [(node, component) for node, component in live if component == "weights" or not is_brief]
        steps[-1]["state"] = table_of(shown)
        self.trace.updated(steps)
