"""Sending a signal between the counted steps of a script, and telling which step its emergency save holds."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable
from types import FrameType

from ..boot import file_events
from .adapter import Shown
from .frames import is_users, running_frames
from .lines import Line, Watch
from .observer import observer
from .signal_gate import GATE

MOST_STEPS_TO_EXIT = 8  # a script that goes on for longer does not test its flag in each step


def is_trained(path: str, shown: Shown) -> bool:
    """A plain variable may hold the time or the step, and change before the script tests its flag."""
    if isinstance(shown, str):
        return shown.startswith(("tensor", "rng", "list", "dict"))
    return isinstance(shown, float) and path.count("/") > 1


def state_now() -> dict[str, Shown]:
    shown = observer().look(running_frames()).shown
    return {path: str(each) for path, each in shown.items() if is_trained(path, each)}


class SignalledSteps:
    """`write_count` is called whenever the script may be about to die of the signal."""

    def __init__(self, write_count: Callable[[], None]) -> None:
        self.write_count, self.settings = write_count, observer().settings
        self.after = (self.settings.signal or {})["after"]
        self.steps_since_signal = 0
        self.at_begin: dict[str, Shown] | None = None  # of this step, once the signal has come
        self.is_idle = False  # this step has saved before it has changed anything
        self.visits: Counter[Line] = Counter()  # in this step
        self.turns = 0  # of the longest inner loop in the step before
        self.watch: Watch | None = None
        file_events.path_listeners.append(self.on_file)

    def count(self, frame: FrameType, event: str) -> None:
        self.visits[frame.f_code.co_filename, frame.f_lineno] += event == "line"

    def begin(self, done: int) -> None:
        if self.watch is None and done + 1 >= self.after:
            self.watch = observer().run.lines.watch(lambda code: is_users(code.co_filename), self.count)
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
