"""Holding a script between two updates, so that the harness can end it just after a save or at its total."""

from __future__ import annotations

import os
import sys
import threading
import time
from types import CodeType
from typing import NoReturn

from ..boot import ending
from .output import Settings, Table

PATIENCE = 10  # seconds
LONGEST_SAVE = 120  # a thread that writes for longer may never stop, as one that fills a cache
WAITING_FILES = ("threading.py", "queue.py", "queues.py", "selectors.py", "connection.py", "thread.py")
# Lightning's and Inductor's threads wait in these, and a script in the last while autograd's threads work.
WAITING_FUNCTIONS = (
    ("/progress/rich_progress.py", "run"),
    ("/launchers/subprocess_script.py", "run"),
    ("/compile_worker/subproc_pool.py", "_recv_msg"),
    ("/compile_worker/timer.py", "check"),
    ("/autograd/graph.py", "_engine_run_backward"),
)
SAVING_BYTES = 1 << 20  # a thread that has written so much more is saving, however long that takes


def is_waiting(code: CodeType) -> bool:
    return os.path.basename(code.co_filename) in WAITING_FILES or any(
        code.co_name == name and code.co_filename.endswith(file) for file, name in WAITING_FUNCTIONS
    )


def bytes_written_by(thread: threading.Thread) -> int:
    try:
        with open(f"/proc/self/task/{thread.native_id}/io", "rb") as file:
            return int(dict(line.split() for line in file)[b"wchar:"])
    except (OSError, KeyError, ValueError):
        return 0


class Pause:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        # Threads that outlasted our patience and have not rested since, with what they had written by then.
        self.always_busy: dict[threading.Thread, int] = {}

    def busy_threads(self) -> dict[threading.Thread, int]:
        """With what each has written."""
        codes = {key: frame.f_code for key, frame in sys._current_frames().items()}
        others = (each for each in threading.enumerate() if each.ident != threading.get_ident())
        busy = {t: bytes_written_by(t) for t in others if t.ident in codes and not is_waiting(codes[t.ident])}
        self.always_busy = {
            each: written
            for each, written in self.always_busy.items()
            if each in busy and busy[each] < written + SAVING_BYTES
        }
        return {each: written for each, written in busy.items() if each not in self.always_busy}

    def let_background_saves_finish(self) -> None:
        began = time.monotonic()
        deadline, written = began + PATIENCE, None
        while threading.active_count() > 1:
            time.sleep(0.01)  # a thread that was just handed work needs the interpreter's lock to start
            busy = self.busy_threads()
            if not busy:
                return
            if written is None or sum(busy.values()) >= written + SAVING_BYTES:
                deadline, written = time.monotonic() + PATIENCE, sum(busy.values())
            if time.monotonic() > min(deadline, began + LONGEST_SAVE):
                self.always_busy.update(
                    busy if time.monotonic() > deadline else dict.fromkeys(busy, sys.maxsize)
                )

    def wait(self, rank: int, updates: int) -> None:
        """The harness removes the file to let the script go on."""
        self.let_background_saves_finish()
        for action in ending.pause_actions:
            action(updates)
        path = os.path.join(self.folder, f"{rank}-{updates}.paused")
        with open(path, "w", encoding="utf-8"):
            pass
        while os.path.exists(path):
            time.sleep(0.001)

    def is_time_to_end(self, updates: int, settings: Settings) -> bool:
        is_asked = settings.ends_on_request and os.path.exists(os.path.join(self.folder, "end"))
        return is_asked or (settings.end_after is not None and updates >= settings.end_after)

    def end(self, place: Table) -> NoReturn:
        """The harness kills the run once every rank is here, so a shell script does not go on either."""
        self.let_background_saves_finish()
        ending.finish()
        sys.stdout.flush()
        with open(os.path.join(self.folder, f"{place['rank']}-{place.get('ranks', 1)}.ended"), "wb"):
            pass
        while True:
            time.sleep(1)
