"""Putting a forked run under the recorder of file operations, whose process tree it is not in."""

from __future__ import annotations

import os
import signal
import time

PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, PR_SET_PTRACER = 22, 38, 0x59616D61
SECCOMP_MODE_FILTER = 2
INSTRUCTION_BYTES = 8
PATIENCE = 10  # seconds


def is_traced() -> bool:
    with open("/proc/self/status", encoding="utf-8", errors="replace") as file:
        return "TracerPid:\t0\n" not in file


def join_recorder() -> None:
    """Raises if it cannot, and the harness then repeats the case in fresh processes."""
    if "CKPTCHECK_RECORDER" not in os.environ:
        return
    import ctypes

    class Program(ctypes.Structure):
        _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))

    prctl = ctypes.CDLL(None, use_errno=True).prctl
    prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]
    recorder, path = os.environ["CKPTCHECK_RECORDER"].split(":", 1)
    prctl(PR_SET_PTRACER, int(recorder), 0, 0, 0)  # needed, and known, only under Yama
    os.kill(int(recorder), signal.SIGRTMIN)
    deadline = time.monotonic() + PATIENCE
    while not is_traced():
        if time.monotonic() > deadline:
            raise OSError("the recorder cannot attach")
        time.sleep(0.001)
    with open(path, "rb") as file:
        instructions = file.read()
    program = Program(len(instructions) // INSTRUCTION_BYTES, instructions)
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    if prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, ctypes.addressof(program), 0, 0) != 0:
        raise OSError(ctypes.get_errno(), "cannot load the seccomp filter")
