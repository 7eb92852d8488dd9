"""Holding a script at one phase of a step while the harness sends it a signal, so that a failure repeats."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import threading
import time
from collections.abc import Callable, Iterator

from .lines import FromHandler
from .observer import observer
from .output import place_in_world, rank_from_launcher
from .pause import PATIENCE

NAP = 0.05  # seconds; the harness waits for a moment in which every process is asleep
RELAY_PATIENCE = 5
PREEMPTING = {signal.Signals["SIG" + name] for name in ("TERM", "INT", "HUP", "QUIT", "USR1", "USR2", "XCPU")}


@contextlib.contextmanager
def noting_signals() -> Iterator[Callable[[], bool]]:
    """Gives a function that naps, and says whether a preempting signal has reached a handler yet."""
    reading, writing = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    usual = signal.set_wakeup_fd(writing)
    seen = bytearray()

    def has_come() -> bool:
        if select.select([reading], [], [], NAP)[0]:
            seen.extend(os.read(reading, 256))
        return bool(PREEMPTING.intersection(seen))

    try:
        yield has_come
    finally:
        signal.set_wakeup_fd(usual)
        with contextlib.suppress(OSError):
            seen.extend(os.read(reading, 256))
        if usual >= 0 and seen:  # an event loop learns of its signals there
            os.write(usual, seen)
        os.close(reading)
        os.close(writing)


def wait_for_harness(folder: str, name: str) -> None:
    """The harness removes the file once it has acted. A file, unlike a pipe, also serves between machines."""
    path = os.path.join(folder, name)
    with open(path + ".part", "w", encoding="utf-8") as file:
        file.write(str(observer().progress()))
    os.replace(path + ".part", path)
    while name in os.listdir(folder):
        time.sleep(NAP)


def wait_for_signal(folder: str, name: str) -> None:
    if rank_from_launcher() is None or threading.current_thread() is not threading.main_thread():
        return wait_for_harness(folder, name)
    # A launcher or a scheduler takes its time to pass the signal on.
    with noting_signals() as has_come:
        wait_for_harness(folder, name)
        deadline = time.monotonic() + RELAY_PATIENCE
        while not has_come() and time.monotonic() < deadline:
            pass


class SignalGate:
    def __init__(self) -> None:
        self.passed = 0

    def is_due(self, phase: str) -> bool:
        own = observer()
        asked, updates = own.settings.signal, own.progress()
        if asked is None or self.passed > asked["twice"]:
            return False
        if own.rank() != (place_in_world().get("ranks", 0) - 1 if asked["lost_rank"] == "last" else 0):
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
        """The handler runs in here."""
        if not self.is_due(phase):
            return
        self.passed += 1
        settings, name = observer().settings, f"{self.passed}.signal"
        if settings.signal and settings.signal["lost_rank"]:
            wait_for_harness(settings.folder, name)
            os.kill(os.getpid(), signal.SIGKILL)
        earlier = threading.enumerate()
        wait_for_signal(settings.folder, name)
        # Trainer's handler acts through a timer, which a short run would outlast.
        for thread in threading.enumerate():
            if isinstance(thread, threading.Timer) and thread not in earlier:
                thread.join(PATIENCE)

    def reach_file(self, kind: str, name: str) -> None:
        if kind == "read" or name not in (observer().settings.signal or {}).get("outputs", ()):
            self.reach("save" if kind == "write" else "load")

    def reach_in_a_hook(self, phase: str) -> None:
        try:
            self.reach(phase)
        except Exception as error:
            raise FromHandler(error) from None


GATE = SignalGate()
