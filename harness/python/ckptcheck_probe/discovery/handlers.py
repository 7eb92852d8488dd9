"""Whether the script itself handles a signal with which schedulers announce a preemption."""

from __future__ import annotations

import functools
import signal

from ..core.frames import is_users


def is_the_users(handler: object) -> bool:
    if isinstance(handler, functools.partial):
        return is_the_users(handler.func)
    if handler is signal.default_int_handler:  # the script treats the signal as Ctrl-C
        return True
    if composed := getattr(handler, "signal_handlers", None):  # Lightning adds its own to the script's
        return any(map(is_the_users, composed))
    if (
        getattr(handler, "__module__", None) == "transformers.trainer_jit_checkpoint"
    ):  # the script asked for it
        return True
    code = getattr(handler, "__code__", None) or getattr(type(handler).__call__, "__code__", None)
    return callable(handler) and code is not None and is_users(code.co_filename)


def handled_signals() -> list[str]:
    names = ("TERM", "USR1", "USR2")
    return [name for name in names if is_the_users(signal.getsignal(signal.Signals["SIG" + name]))]
