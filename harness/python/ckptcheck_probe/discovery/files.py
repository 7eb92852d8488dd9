"""Which files a run writes, wherever they are, and which it reads before it trains."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable
from typing import Any

from ..boot.file_events import path_listeners, real_name
from ..boot.imports import is_bytecode
from ..boot.ownership import is_installed
from .saving_loops import enclosing_loops
from .sightings import Sightings

MOST_READS = 500
MOST_WRITES = 50_000


class Files:
    def __init__(self, sightings: Sightings, on_read: Callable[[str], None]) -> None:
        self.sightings, self.on_read = sightings, on_read
        self.read: set[str] = set()
        self.writes = 0
        own = [os.path.dirname(sightings.path), os.environ.get("TMPDIR", "/proc")]
        self.elsewhere = tuple(each + "/" for each in ("/proc", "/sys", *own, *map(os.path.realpath, own)))

    def is_of_interest(self, path: str) -> bool:
        is_a_device = path.startswith("/dev/") and not path.startswith("/dev/shm/")
        is_code = is_bytecode(path) or is_installed(path)
        return not (path.startswith(self.elsewhere) or is_a_device or is_code)

    def note(self, kind: str, name: str) -> None:
        if kind == "read" and (not self.sightings.may_be_starting or len(self.read) >= MOST_READS):
            return
        if name == self.sightings.path or not self.is_of_interest(path := real_name(name)):
            return
        if kind != "read":
            self.write(kind, path=path, **({} if self.sightings.is_training else enclosing_loops()))
        elif path not in self.read and not path.endswith(".py") and os.path.isfile(path):
            self.read.add(path)
            self.sightings.read(os.path.realpath(path))
            if not self.sightings.is_training:
                self.on_read(path)

    def write(self, event: str, **fields: object) -> None:
        self.writes += 1
        self.sightings.has_written |= event != "append"
        if self.writes <= MOST_WRITES:
            self.sightings.write(event, **fields)

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("os.rename", "os.symlink", "os.link"):
            return
        with contextlib.suppress(Exception):  # the script's own call must go on
            source, path = (real_name(os.fsdecode(each)) for each in arguments[:2])
            if self.is_of_interest(path):
                self.write("rename" if event == "os.rename" else "link", path=path, source=source)


def watch_all_files(sightings: Sightings, on_read: Callable[[str], None]) -> None:
    files = Files(sightings, on_read)
    path_listeners.append(files.note)
    sys.addaudithook(files.audit)
