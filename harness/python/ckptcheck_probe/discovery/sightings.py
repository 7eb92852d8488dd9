"""The events of a run that is being discovered. All its processes append to one file, in order."""

from __future__ import annotations

import contextlib
import json
import os
import weakref
from collections.abc import Callable
from typing import Any

from ..core.frames import is_users, locals_of, running_frames
from ..core.output import Table
from .handlers import handled_signals

EPOCH_NAMES = ("epoch", "ep", "epoch_idx", "epoch_num", "current_epoch")
MOST_COUNTS = 3000
MOST_MEMBERS = 300


def members_of(value: object) -> dict[Any, object]:
    """Of a small dict or object. None of its code is run."""
    try:
        members = value if type(value) is dict else object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return dict(members) if type(members) is dict and len(members) <= MOST_MEMBERS else {}


def counters() -> dict[str, int]:
    """The integers of the running functions and of their objects. Some of them say how far a run has come."""
    found: dict[str, object] = {}
    for frame in running_frames():
        for name, value in locals_of(frame).items():
            path = f"{frame.f_code.co_name}/{name}"
            found[path] = value
            found.update(
                {f"{path}/{key}": each for key, each in members_of(value).items() if type(key) is str}
            )
    return {path: value for path, value in found.items() if type(value) is int and 0 <= value < 1 << 62}


class Sightings:
    def __init__(self, folder: str) -> None:
        self.path = os.path.join(folder, "sightings")
        self.before_training: list[Callable[[], None]] = []
        self.is_training = False
        self.may_be_starting = True  # until the steps so far are known to be no warm-up
        self.late_reads: list[str] = []  # since the first step
        self.has_written = True  # since the counters were last listed
        self.counts = 0
        self.optimizers: set[int] = set()  # the numbers of those that have stepped
        self.iterator: Callable[[], object] = lambda: None  # the last loader's
        self.batch: tuple[int, int] | None = None  # that iterator's number, and its batches so far
        self.last: tuple[tuple[int, int] | None, object] = (None, None)

    def write(self, event: str, **fields: object) -> None:
        line = json.dumps({"event": event, **fields}, ensure_ascii=False) + "\n"
        with contextlib.suppress(OSError), open(self.path, "a", encoding="utf-8", errors="replace") as file:
            file.write(line)

    def read(self, path: str) -> None:
        if self.is_training:
            self.late_reads.append(path)
        else:
            self.write("read", path=path)

    def undo_warm_up(self) -> None:
        self.write("undone")
        for path in self.late_reads:
            self.write("read", path=path)

    def training_begins(self) -> None:
        """A process that ends without a step, such as a launcher, reports too."""
        actions, self.before_training = self.before_training, []
        for action in actions:
            with contextlib.suppress(Exception):  # the script must go on
                action()

    def fetched(self, iterator: object) -> None:
        # A new iterator often has the address of the one before it, so id() cannot tell them apart.
        number = (self.batch[0] if self.batch else 0) + (self.iterator() is not iterator)
        self.iterator = weakref.ref(iterator)
        self.batch = (number, getattr(iterator, "_num_yielded", 0))

    def begins_an_epoch(self) -> bool:
        """Its loader has begun again. Without one, a variable or an attribute of that name has changed."""
        variables = [locals_of(each) for each in running_frames() if is_users(each.f_code.co_filename)]
        objects = (members_of(each) for own in variables for each in own.values() if type(each) is not dict)
        tables = [*variables, *(objects if self.batch is None else ())]
        named = (own[name] for own in tables for name in EPOCH_NAMES if type(own.get(name)) is int)
        (batch, epoch), self.last = self.last, (self.batch, next(named, None))
        if batch is None or self.batch is None:
            return epoch is not None and epoch != self.last[1]
        return self.batch[1] < batch[1] or (self.batch[1] == batch[1] and self.batch[0] != batch[0])

    def stepped(
        self, steps: int, rank: int, count: int = 1, may_warm_up: bool = False, optimizer: Table | None = None
    ) -> None:
        self.is_training, self.may_be_starting = True, may_warm_up
        self.training_begins()
        if rank != 0:
            return
        if steps == count and (names := handled_signals()):
            self.write("handlers", signals=names)
        begins_epoch = self.begins_an_epoch()
        has_epochs = self.last != (None, None)
        fields: Table = {
            "steps": steps,
            "count": count,
            "begins_epoch": begins_epoch,
            "has_epochs": has_epochs,
        }
        if optimizer is not None:
            if optimizer["number"] not in self.optimizers:
                self.optimizers.add(optimizer["number"])
                self.write("optimizer", **optimizer)
            fields["optimizer"] = optimizer["number"]
        self.write("step", **fields)
        if self.has_written and self.counts < MOST_COUNTS:
            self.has_written, self.counts = False, self.counts + 1
            self.write("counters", values=counters())
