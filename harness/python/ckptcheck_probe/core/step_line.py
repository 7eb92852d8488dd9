"""Counting the steps of a script that has no optimizer, at the line with which each of them begins."""

from __future__ import annotations

import os
from types import FrameType

from .. import discovery
from ..boot import ending
from .observer import observer
from .pause import Pause


class StepLine:
    def __init__(self, place: str) -> None:
        file, _, line = place.rpartition(":")
        self.line, self.begun, self.process = int(line), 0, 0
        self.instruction: int | None = None
        self.settings = observer().settings
        self.pause = Pause(self.settings.folder)
        observer().run.lines.watch(lambda code: os.path.abspath(code.co_filename) == file, self.on_line)
        ending.census_actions.insert(0, self.finish)

    def on_line(self, frame: FrameType, event: str) -> None:
        if event != "line" or frame.f_lineno != self.line or not self.is_first_visit(frame):
            return
        done, self.begun, self.process = self.begun, self.begun + 1, os.getpid()
        if discovery.current is not None:
            discovery.current.stepped(self.begun, observer().rank())
        if done > 0 and self.settings.pause_from is not None:
            self.pause.wait(observer().rank(), done)
        if self.pause.is_time_to_end(done, self.settings):
            self.begun = done
            self.pause.end(observer().place)

    def is_first_visit(self, frame: FrameType) -> bool:
        """A statement of several lines, or a loop, comes back to its first line at a later instruction."""
        if self.instruction is None:
            self.instruction = frame.f_lasti
        return frame.f_lasti == self.instruction

    def finish(self) -> None:
        if self.process == os.getpid() and observer().rank() == 0:
            with open(os.path.join(self.settings.folder, "steps"), "w", encoding="utf-8") as file:
                file.write(str(self.begun))
