"""Notes from which of the script's calls each file in the output folder is opened.

The harness tells from that which files are part of a save: docs/verdicts.md.
"""

from __future__ import annotations

import contextlib
import os
import sys
from _thread import get_ident
from collections.abc import Callable
from types import FrameType
from typing import Any

from .imports import is_bytecode, when_imported
from .ownership import is_installed, is_library

MOST_EVENTS = 20_000


path_listeners: list[Callable[[str, str], None]] = []  # each is told the kind of access and the path


def real_name(path: str) -> str:
    """With every link resolved but the last name."""
    folder, name = os.path.split(os.path.abspath(path))
    return os.path.join(os.path.realpath(folder), name)


class FileEvents:
    def __init__(self) -> None:
        self.count = 0
        self.noting: set[int] = set()  # the threads that are in `note`, which opens files too
        self.own: dict[str, set[str]] = {}

    def own_files(self, folder: str) -> set[str]:
        """Of a run that saves in place, whose output folder also has the user's code and data."""
        if folder not in self.own:
            with open(os.path.join(folder, "inherited"), "rb") as file:
                self.own[folder] = set(os.fsdecode(file.read()).split("\0"))
        return self.own[folder]

    def name_in_output(self, kind: str, path: str, out: str, folder: str) -> str | None:
        if "CKPTCHECK_IN_PLACE" not in os.environ:
            name = os.path.abspath(path)
            return name[len(out) + 1 :] if name.startswith(out + "/") else None
        if is_bytecode(path) or is_installed(path):
            return None
        name = os.path.realpath(path) if kind == "read" else real_name(path)
        if not name.startswith(out + "/") or name.startswith(folder + "/"):
            return None
        name = name[len(out) + 1 :]
        if kind != "read":
            self.own_files(folder).add(name)
        return name if name in self.own_files(folder) else None

    def note(self, kind: str, path: object, is_a_rename: bool = False) -> None:
        # A forked run has other folders than its server.
        out, folder = os.environ.get("CKPTCHECK_OUT"), os.environ.get("CKPTCHECK_PROBE")
        is_a_path = isinstance(path, (str, bytes, os.PathLike))
        if not out or not folder or not is_a_path or self.count >= MOST_EVENTS or get_ident() in self.noting:
            return
        self.noting.add(get_ident())
        name = None
        try:
            text = os.fsdecode(path)  # type: ignore[arg-type]
            for listener in () if is_a_rename else path_listeners:
                listener(kind, text)
            if (name := self.name_in_output(kind, text, out, folder)) is not None:
                self.count += 1
                self.write(folder, {"kind": kind, "path": name, "calls": own_calls(), "updates": updates()})
                tell_census(kind, name)
        except Exception:  # the script's own call must go on
            self.count = MOST_EVENTS
        finally:
            self.noting.discard(get_ident())
        if name is not None and kind != "append":
            from ..core.signal_gate import GATE

            GATE.reach_file(kind, name)

    @staticmethod
    def write(folder: str, event: dict[str, object]) -> None:
        import json

        list_name = os.path.join(folder, f"{os.getpid()}.files")
        with open(list_name, "a", encoding="utf-8", errors="replace") as file:
            file.write(json.dumps(event, ensure_ascii=False) + "\n")

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            path, _, flags = arguments
            writes = flags & (os.O_WRONLY | os.O_RDWR)
            self.note("append" if flags & os.O_APPEND else "write" if writes else "read", path)
        elif event == "os.rename":
            self.note("write", arguments[1], is_a_rename=True)

    def watch_native_writer(self, owner: object, name: str) -> None:
        """Its second argument is the path, and no audit event is raised for it."""
        write = getattr(owner, name, None)

        def noted(*args: object, **kwargs: object) -> object:
            self.note("write", args[1] if len(args) > 1 else None)
            return write(*args, **kwargs)  # type: ignore[misc]

        if write is not None:
            setattr(owner, name, noted)

    def watch_hdf5(self, kind: Any) -> None:  # noqa: ANN401
        begin = kind.__init__

        def noted(file: object, name: object, mode: str = "r", *args: object, **kwargs: object) -> None:
            self.note("read" if mode == "r" else "append" if mode in ("a", "r+") else "write", name)
            begin(file, name, mode, *args, **kwargs)

        kind.__init__ = noted


def note_training() -> None:
    """The calls around the first step go on for the whole run, so they are no save of their own."""
    if folder := os.environ.get("CKPTCHECK_PROBE"):
        with contextlib.suppress(OSError):
            FileEvents.write(folder, {"kind": "step", "path": "", "calls": own_calls()})


def updates() -> int:
    from ..core.observer import observer

    return observer().run.updates if observer().ticks else 0


def tell_census(kind: str, path: str) -> None:
    from ..core.observer import observer

    if kind == "write":
        observer().saving(path)
    elif kind == "read":
        observer().reading(path)


def own_calls() -> list[str]:
    calls = []
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if not is_library(frame.f_code.co_filename):
            calls.append(
                f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_code.co_name}:{frame.f_lineno}"
            )
        frame = frame.f_back
    return calls[::-1]


def watch_files() -> None:
    events = FileEvents()
    sys.addaudithook(events.audit)

    def watch_torch() -> None:
        writer = getattr(sys.modules["torch.serialization"], "_open_zipfile_writer_file", None)
        if writer is not None:
            events.watch_native_writer(writer, "__init__")

    def watch_safetensors() -> None:
        events.watch_native_writer(sys.modules["safetensors"], "serialize_file")

    when_imported("h5py", lambda: events.watch_hdf5(sys.modules["h5py"].File))
    when_imported("torch.serialization", watch_torch)
    when_imported("safetensors", watch_safetensors)
