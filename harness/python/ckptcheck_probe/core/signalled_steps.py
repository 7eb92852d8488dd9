"""Sending a signal to a script whose steps are counted, and telling which step its emergency save holds."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable
from types import FrameType

from ..boot import file_events
from .adapter import Shown
from .frames import call_site, is_users, running_frames
from .lines import Line, Watch
from .observer import observer
from .signal_gate import GATE
from .step_phases import PHASES, Site, StepPhases

MOST_STEPS_TO_EXIT = 8  # a script that goes on for longer does not test its flag in each step


def is_trained(path: str, shown: Shown) -> bool:
    """A plain variable may hold the time or the step, and change before the script tests its flag."""
    if isinstance(shown, str):
        return shown.startswith(("tensor", "rng", "list", "dict"))
    return isinstance(shown, float) and path.count("/") > 1


def state_now(depth: int | None = None) -> dict[str, Shown]:
    shown = observer().look(running_frames()[:depth]).shown
    return {path: str(each) for path, each in shown.items() if is_trained(path, each)}


class SignalledSteps:
    """`write_count` is called whenever the script may be about to die of the signal."""

    def __init__(self, write_count: Callable[[], None]) -> None:
        self.write_count, self.settings = write_count, observer().settings
        self.phase, self.after = ((self.settings.signal or {})[key] for key in ("phase", "after"))
        self.phases: StepPhases | None = None  # during the step before the signal's
        self.site: Site | None = None  # of a phase inside a step
        self.depth = 0  # of the frame that has the step's first line
        self.steps_since_signal = 0
        self.at_begin: dict[str, Shown] | None = None  # of this step, once the signal has come
        self.is_idle = False  # this step has saved before it has changed anything
        self.visits: Counter[Line] = Counter()  # in this step
        self.turns = 0  # of the longest inner loop in the step before
        self.watch: Watch | None = None
        file_events.path_listeners.append(self.on_file)

    def on_line(self, frame: FrameType, event: str) -> None:
        if event != "line":
            return
        line = frame.f_code.co_filename, frame.f_lineno
        self.visits[line] += 1
        if self.phases is not None:
            self.phases.on_line()
        elif self.site is not None and self.site[-1] == line and self.site == call_site():
            self.site = None
            # Before its update, the step is still to be made. Once that has begun, the step counts.
            self.at_begin = state_now(self.depth) if self.phase == "forward" else None
            self.write_count()
            GATE.reach_in_a_hook(self.phase)

    def begin(self, frame: FrameType, done: int) -> None:
        if self.phases is not None:
            self.site, self.phases = self.phases.site_of(self.phase), None
        if self.watch is None and done + 1 >= self.after:
            self.depth = running_frames().index(frame) + 1
            self.phases = StepPhases(frame, self.depth) if self.phase in PHASES else None
            self.watch = observer().run.lines.watch(lambda code: is_users(code.co_filename), self.on_line)
        self.turns = max(self.visits.values(), default=0)
        self.at_begin, self.is_idle, self.visits = None, False, Counter()
        self.write_count()
        GATE.reach_in_a_hook("step")
        self.steps_since_signal += GATE.passed > 0
        if 0 < self.steps_since_signal <= MOST_STEPS_TO_EXIT:
            self.at_begin = state_now()

    def on_file(self, kind: str, path: str) -> None:
        if kind != "write" or path.startswith(self.settings.folder):
            return
        self.is_idle = self.at_begin is not None and self.at_begin.items() <= state_now().items()
        # A statement of several lines comes back to its first line too.
        is_cut_short = 2 < self.turns > max(self.visits.values(), default=0)
        marker = os.path.join(self.settings.folder, "inside_a_step")
        if self.at_begin is not None and not self.is_idle and is_cut_short:
            with open(marker, "wb"):
                pass
        elif os.path.exists(marker):
            os.remove(marker)
        self.write_count()
