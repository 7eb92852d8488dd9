"""Counting the steps of a script that has no optimizer, at the lines with which they begin."""

from __future__ import annotations

import os
from types import FrameType

from .. import discovery
from ..boot import ending
from .observer import observer
from .pause import Pause
from .signalled_steps import SignalledSteps


class StepLine:
    def __init__(self, place: str) -> None:
        file, _, lines = place.rpartition(":")
        self.lines, self.process = set(map(int, lines.split(","))), 0
        self.begun = observer().run.steps_begun
        self.instructions: dict[int, int] = {}
        self.settings = observer().settings
        self.pause = Pause(self.settings.folder)
        observer().run.lines.watch(lambda code: os.path.abspath(code.co_filename) == file, self.on_line)
        self.signalled = SignalledSteps(self.finish) if self.settings.signal is not None else None
        ending.census_actions.insert(0, self.finish)

    def on_line(self, frame: FrameType, event: str) -> None:
        if event != "line" or frame.f_lineno not in self.lines or not self.is_first_visit(frame):
            return
        done, self.process = sum(self.begun.values()), os.getpid()
        if done > 0 and self.settings.pause_from is not None:
            self.pause.wait(observer().rank(), done)
        if self.pause.is_time_to_end(done, self.settings):
            self.pause.end(observer().place)
        if self.signalled is not None:
            self.signalled.begin(frame, done)
        self.begun[frame.f_code.co_filename, frame.f_lineno] += 1
        if discovery.current is not None:
            discovery.current.stepped(done + 1, observer().rank())

    def is_first_visit(self, frame: FrameType) -> bool:
        """A statement of several lines, or a loop, comes back to its first line at a later instruction."""
        return self.instructions.setdefault(frame.f_lineno, frame.f_lasti) == frame.f_lasti

    def finish(self) -> None:
        if self.process == os.getpid() and observer().rank() == 0:
            is_idle = self.signalled is not None and self.signalled.is_idle
            with open(os.path.join(self.settings.folder, "steps"), "w", encoding="utf-8") as file:
                file.write(str(sum(self.begun.values()) - is_idle))
