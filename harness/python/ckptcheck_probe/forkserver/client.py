"""Lets a fork server run this process's script, and ends as that run does."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import socket
import sys
from collections.abc import Iterator

from .preload import program


@contextlib.contextmanager
def socket_path(folder: str) -> Iterator[str]:
    """A socket's path may have only 107 bytes, and the folder's may be longer."""
    descriptor = os.open(folder, os.O_PATH)
    try:
        yield f"/proc/self/fd/{descriptor}/socket"
    finally:
        os.close(descriptor)


def whereabouts() -> list[object]:
    """A fork stays on its server's host and in its network."""
    return [os.uname().nodename, os.stat("/proc/self/ns/net").st_ino]


def hand_over(folder: str) -> None:
    """Returns if there is no server for this script, which then runs here."""
    words = program()
    if words is None:
        return
    request = {
        "executable": sys.executable,
        "program": words,
        "arguments": sys.argv[1:],
        "folder": os.getcwd(),
        "whereabouts": whereabouts(),
        "environment": dict(os.environ),
    }
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            with socket_path(folder) as path:
                connection.connect(path)
            with open("/proc/self/ns/mnt", "rb") as mounts:
                socket.send_fds(connection, [b"!"], [0, 1, 2, mounts.fileno()])
            connection.sendall(json.dumps(request).encode() + b"\n")
            replies = connection.makefile()
            if replies.readline() != "forked\n":
                return
        except OSError:
            return
        with open(os.path.join(os.environ["CKPTCHECK_PROBE"], "forked"), "w", encoding="utf-8"):
            pass
        code = int(replies.readline() or 1)
    if code < 0:
        with contextlib.suppress(OSError):
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)
