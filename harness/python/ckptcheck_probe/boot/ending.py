"""What the probe does when the process ends, whether through atexit or through os._exit."""

from __future__ import annotations

import atexit
import os
from collections.abc import Callable
from typing import NoReturn

# The census comes first, since the trace's recorder then lets go of the script's frames.
census_actions: list[Callable[[], None]] = []
trace_actions: list[Callable[[], None]] = []
last_actions: list[Callable[[], None]] = []
# Before each pause, in which the harness may kill the process. Each is given the steps made so far.
pause_actions: list[Callable[[int], None]] = []


def finish() -> None:
    for action in [*census_actions, *trace_actions, *last_actions]:
        action()


def finish_at_exit() -> None:
    leave = os._exit

    def finish_and_leave(status: int) -> NoReturn:
        finish()
        leave(status)

    os._exit = finish_and_leave
    atexit.register(finish)
