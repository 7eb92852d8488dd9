"""Holding a script at one phase of a step while the harness sends it a signal, so that a failure repeats."""

from __future__ import annotations

import os
import threading

from .observer import observer
from .pause import PATIENCE


class FromHandler(BaseException):  # noqa: N818
    """Carries what the script's handler raised past the probe's guards, which would swallow it."""

    def __init__(self, error: Exception) -> None:
        super().__init__()
        self.error = error


class SignalGate:
    def __init__(self) -> None:
        self.passed = 0

    def is_due(self, phase: str) -> bool:
        own = observer()
        asked, updates = own.settings.signal, own.run.updates - own.first
        if asked is None or own.rank() != 0 or self.passed > asked["twice"]:
            return False
        if self.passed == 1:
            return phase == "save"
        if phase == "load":
            return bool(asked["phase"] == phase and updates == 0)
        is_past = updates > asked["after"] if phase == "update" else updates >= asked["after"]
        return bool(
            asked["phase"] == phase and is_past and (updates > 0 or phase not in ("save", "evaluation"))
        )

    def reach(self, phase: str) -> None:
        """The handler runs in here. The harness opens the pipe, sends the signal, and closes it."""
        if not self.is_due(phase):
            return
        self.passed += 1
        path = os.path.join(os.path.dirname(observer().settings.folder), f"signal-{self.passed}")
        earlier = threading.enumerate()
        pipe = os.open(path, os.O_RDONLY)
        try:
            os.read(pipe, 1)
        finally:
            os.close(pipe)
        # Trainer's handler acts through a timer, which a short run would outlast.
        for thread in threading.enumerate():
            if isinstance(thread, threading.Timer) and thread not in earlier:
                thread.join(PATIENCE)

    def reach_in_a_hook(self, phase: str) -> None:
        try:
            self.reach(phase)
        except Exception as error:
            raise FromHandler(error) from None


GATE = SignalGate()
