"""Moving a fork of the server into the sandbox of its run, and under the run's tracer."""

from __future__ import annotations

import ctypes
import os
import signal
import time

PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, PR_SET_PTRACER = 22, 38, 0x59616D61
SECCOMP_MODE_FILTER = 2
CLONE_NEWNS = 0x20000
CAPABILITY_VERSION = 0x20080522
INSTRUCTION_BYTES = 8
LEAVING_PATH = "/ckptcheck-leaves-its-server"
PATIENCE = 10  # seconds

libc = ctypes.CDLL(None, use_errno=True)
libc.prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]


class Program(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


def require(result: int, action: str) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), f"cannot {action}")


def is_traced_by(tracer: str) -> bool:
    """Under a filter and with no tracer, no file can be opened."""
    try:
        with open("/proc/self/status", encoding="utf-8", errors="replace") as file:
            return f"TracerPid:\t{tracer}\n" in file
    except OSError:
        return False


def join_tracer(tracer: str, *filter_files: str) -> None:
    filters = []
    for path in filter_files:
        with open(path, "rb") as file:
            filters.append(file.read())
    libc.prctl(PR_SET_PTRACER, int(tracer), 0, 0, 0)  # needed, and known, only under Yama
    os.access(LEAVING_PATH, os.F_OK)  # the server's own tracer, if it has one, lets go here
    os.kill(int(tracer), signal.SIGRTMIN)
    deadline = time.monotonic() + PATIENCE
    while not is_traced_by(tracer):
        if time.monotonic() > deadline:
            raise OSError("the run's tracer cannot attach")
        time.sleep(0.001)
    libc.prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    for instructions in filters:
        program = Program(len(instructions) // INSTRUCTION_BYTES, instructions)
        address = ctypes.addressof(program)
        require(libc.prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, address, 0, 0), "load the seccomp filter")


def join_sandbox(mounts: int) -> None:
    """Raises if it cannot, and the harness then repeats the case in fresh processes."""
    if "CKPTCHECK_OVERLAYS" in os.environ:
        require(libc.setns(mounts, CLONE_NEWNS), "enter the run's mounts")
    os.close(mounts)
    if os.geteuid() != 0:
        header, nothing = (ctypes.c_uint32 * 2)(CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
        require(libc.capset(header, nothing), "give up the server's capabilities")
    if "CKPTCHECK_TRACER" in os.environ:
        join_tracer(*os.environ["CKPTCHECK_TRACER"].split(":"))
