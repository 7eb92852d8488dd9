"""Giving a resumed run the values that the control had at the cut.

The place is the head of the outermost loop that the control passes between the cut's update and its next
step. There a checkpoint should have put the resumed run into the same state, and nothing has been drawn for
that step yet.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import os
import pickle
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from .adapter import Shown, Unit
from .batches import BatchFeed, Deliveries, generator_states
from .census import GENERATORS, Census, Look
from .describe import NOT_A_LEAF
from .edits import Editor
from .experiment import Experiment, Run
from .first_uses import FirstUses
from .frames import is_users, locals_of, running_frames
from .lines import Line, Loop, Watch, nodes_around, running_loops
from .members import ABSENT, assign, fields_of
from .source import Source, name_of, names_in
from .survey import source_of
from .thresholds import variable_in

UNITS = "<unit>"
BATCHES = UNITS + "/batches"
MOST_BYTES = 256 << 20  # of the variables at one cut, of which one may have a quarter
MOST_LOOKS = 32  # in a loop that skips batches
MOST_LINES = 2000  # after each of which the values are read, to see whether they are loaded and lost again
STEPS_AFTER_CUT = 64


def units_of(run: Run) -> dict[str, Unit]:
    return {f"{UNITS}/{name}": unit for each in run.adapters() for name, unit in each.units().items()}


def only_starts(loop: Loop, name: str) -> bool:
    """Whether a `for` loop takes its range from that name, and does not assign it."""
    for node in nodes_around(loop.file, loop.body):
        if isinstance(node, ast.For) and node.lineno == loop.header and name in names_in(node.iter):
            stored = (each for each in ast.walk(node) if isinstance(getattr(each, "ctx", None), ast.Store))
            return name not in map(name_of, stored)
    return False


def shown_of(editor: Editor, value: object) -> Shown:
    """Unlike the census, this hashes a small container as a whole too."""
    editor.describer.work = 10_000
    shown = editor.describer.leaf(value)
    return editor.describer.digest(value, 5) if shown is NOT_A_LEAF else shown


@dataclass
class Graft:
    loop: Loop
    shown: dict[str, Shown]
    shared: set[str]
    knowledge: dict[str, object]  # of each adapter
    spans: dict[str, tuple[int, int]] = field(default_factory=dict)  # of each value in the file of pickles
    generators: dict[str, Any] | None = None  # at the first forward pass
    delivered: int = 0  # batches before that
    begins_epoch: bool = False  # before that

    def first_name_of(self, path: str) -> str:
        """The path under which the census lists what is there."""
        known, *names = path.split("/")
        for name in names:
            known += "/" + name
            if str(self.shown.get(known)).startswith("@"):
                known = str(self.shown[known])[1:]
        return known

    def list_also(self, path: str) -> None:
        """A member of an object that has several names is listed under only one of them."""
        if path not in self.shown and (first := self.first_name_of(path)) in self.shown:
            self.shown[path] = self.shown[first]
            self.spans.update({path: self.spans[first]} if first in self.spans else {})


class Donor(Experiment):
    """The control. Each cut is a count of updates and one of backward passes after those."""

    def __init__(self, run: Run, folder: str, cuts: list[list[int]]) -> None:
        super().__init__(run)
        self.folder, self.cuts = folder, cuts
        self.grafts: dict[int, Graft] = {}
        self.cut: int | None = None
        self.watches: list[Watch] = []
        self.first_uses: FirstUses | None = None
        self.deliveries = Deliveries(run)

    def capture(self, cut: int, loops: list[Loop], loop: Loop) -> None:
        if cut in self.grafts and loops.index(self.grafts[cut].loop) <= loops.index(loop):
            return
        knowledge = {type(each).__name__: each.knowledge() for each in self.run.adapters()}
        census, editor = Census(running_frames(), self.run.adapters()), Editor(self.run.adapters())
        units = units_of(self.run)
        shown = {**census.look.shown, **{path: unit.shown for path, unit in units.items()}}
        graft = self.grafts[cut] = Graft(loop, shown, census.shared, knowledge)
        room = MOST_BYTES
        with open(os.path.join(self.folder, f"{self.run.rank()}-{cut}.values"), "wb") as file:
            for path in shown:
                with contextlib.suppress(Exception):  # it cannot be copied
                    value = (
                        units[path].copy() if path in units else editor.copy(census.values[path], room // 4)
                    )
                    data = pickle.dumps(value)
                    graft.spans[path] = (file.tell(), len(data))
                    file.write(data)
                    room -= 0 if path in units else len(data)
        if cut == len(self.cuts) - 1:
            if self.first_uses is not None:
                self.first_uses.stop()
            self.first_uses = FirstUses(self.run)

    def advance(self) -> None:
        self.run.lines.drop(*self.watches)
        self.cut, self.watches = None, []
        if [self.run.updates, self.run.pending] not in self.cuts:
            return
        self.cut = cut = self.cuts.index([self.run.updates, self.run.pending])
        loops = running_loops()
        for loop in loops:
            action = functools.partial(self.capture, cut, loops, loop)
            self.watches.append(self.run.lines.at(loop.file, loop.function, loop.header, action))

    def on_pass(self) -> None:
        self.deliveries.on_pass()
        graft = self.grafts.get(self.cut) if self.cut is not None else None
        if graft is not None and graft.generators is None:
            graft.generators, graft.delivered = generator_states(self.run), self.deliveries.count

    def on_backward(self) -> None:
        self.advance()

    def on_update(self) -> None:
        self.advance()
        if self.run.updates > self.cuts[-1][0] + STEPS_AFTER_CUT:
            self.run.end()

    def on_undo(self) -> None:
        self.grafts = {}
        self.advance()

    def on_iterator(self) -> None:
        graft = self.grafts.get(self.cut) if self.cut is not None else None
        if graft is not None and graft.generators is None:
            graft.begins_epoch = True

    def on_loader(self) -> None:
        self.deliveries.on_loader()

    def on_batch(self, batch: object) -> object:
        self.deliveries.record(batch)
        return batch

    def finish(self) -> None:
        for cut, each in self.grafts.items():
            with open(os.path.join(self.folder, f"{self.run.rank()}-{cut}.graft"), "wb") as file:
                pickle.dump(each, file)
            with open(os.path.join(self.folder, f"{self.run.rank()}-{cut}.batches"), "wb") as file:
                pickle.dump(self.deliveries.kept, file)
            self.run.at_cuts["cut" if cut == len(self.cuts) - 1 else f"cut {cut + 1}"] = each.shown
        if (graft := self.grafts.get(len(self.cuts) - 1)) is not None:
            has_batches = graft.delivered > 0 and graft.delivered - 1 in self.deliveries.kept
            paths = {path: None for each in self.grafts.values() for path in each.spans}
            self.run.notes["copyable"] = [*paths, *([BATCHES] if has_batches else [])]


class Recipient(Experiment):
    """The resumed run. With no path to restore, it only lists what it has at that place."""

    def __init__(self, run: Run, folder: str, cut: int, paths: list[str], delivered: int) -> None:
        super().__init__(run)
        self.folder, self.cut = folder, cut
        self.paths = [path for path in paths if path != BATCHES]
        self.visits = self.lines_run = 0
        self.is_due = False  # to set the RNGs again at the next forward pass
        self.has_begun_epoch = False  # before the loop, with the control's RNGs
        self.values: dict[str, object] = {}
        self.histories: dict[str, dict[str, Line]] = {}
        self.previous: dict[FrameType | None, Line] = {}
        self.graft: Graft = self.load("graft")
        for path in self.paths:
            self.graft.list_also(path)
        loop = self.graft.loop
        # In this order, since the last line before the loop may be the one that overwrites a value.
        self.watches = [
            run.lines.watch(lambda code: is_users(code.co_filename), self.follow),
            run.lines.at(loop.file, loop.function, loop.header, self.visit),
        ]
        self.starts = [
            path
            for path in self.paths
            if type(self.graft.shown.get(path)) is int and only_starts(loop, variable_in(path))
        ]
        self.late_starts: list[str] = []
        if self.starts:
            self.watches.append(run.lines.at(loop.file, loop.function, loop.body, self.restore_starts))
        self.deliveries = Deliveries(run)
        self.feed = None
        if BATCHES in paths:
            self.feed = BatchFeed(self.deliveries, self.load("batches"), self.graft.delivered - delivered)

    def file(self, kind: str) -> str:
        return os.path.join(self.folder, f"{self.run.rank()}-{self.cut}.{kind}")

    def load(self, kind: str) -> Any:  # noqa: ANN401
        with open(self.file(kind), "rb") as file:
            return pickle.load(file)

    def controls(self, path: str) -> object:
        """A new copy each time. Raises until the script has defined the classes in it."""
        start, size = self.graft.spans[path]
        with open(self.file("values"), "rb") as file:
            file.seek(start)
            return pickle.loads(file.read(size))

    def visit(self) -> None:
        self.visits += 1
        self.is_due = True
        for adapter in self.run.adapters():
            if known := self.graft.knowledge.get(type(adapter).__name__):
                adapter.adopt(known)
        if not self.paths and self.visits <= MOST_LOOKS:
            look: Look = Census(running_frames(), self.run.adapters()).look
            self.run.at_cuts["cut"] = {
                **look.shown,
                **{path: unit.shown for path, unit in units_of(self.run).items()},
            }
        editor, units = Editor(self.run.adapters()), units_of(self.run) if self.paths else {}
        for path in self.paths:
            try:
                if path in self.starts and self.graft.shown[path] < editor.find(path)[2]:  # type: ignore[operator]
                    self.late_starts.append(path)
                elif path in units:
                    units[path].restore(self.controls(path))
                elif str(self.graft.shown.get(path)).startswith("@"):
                    self.join(editor, path, self.graft.first_name_of(path))
                elif editor.holds_a_string(editor.find(path)[2]) or (
                    self.has_begun_epoch and path.startswith(GENERATORS)
                ):
                    continue
                elif path in self.graft.shown:
                    editor.start_generator(path)
                    editor.restore(path, self.controls(path), self.graft.shared)
                else:
                    assign(*editor.find(path)[:2], ABSENT)
            except Exception:  # it stays as it is, and so the resume does not become exact
                continue

    def restore_starts(self) -> None:
        """Before the loop had read the control's start, the run would have trained from there again."""
        while self.late_starts:
            path = self.late_starts.pop()
            Editor(self.run.adapters()).restore(path, self.controls(path))

    def join(self, editor: Editor, *names: str) -> None:
        """Makes two names one object again: the one that has the control's value, or else the last."""
        objects = [editor.find(name)[2] for name in names]
        if any(each is ABSENT for each in objects):
            return
        is_first_right = names[0] in self.graft.spans and self.is_controls(editor, names[0], objects[0])
        name, kept = (names[1], objects[0]) if is_first_right else (names[0], objects[1])
        editor.put(name, kept, lambda _: True)

    def on_iterator(self) -> None:
        """Lightning begins a resumed epoch before its loop, so the RNGs must be right by then."""
        is_early = self.visits == 0 or (self.has_begun_epoch and self.is_due)
        if not (is_early and self.graft.begins_epoch and self.run.has_read):
            return
        self.has_begun_epoch = True
        editor = Editor(self.run.adapters())
        for path in self.paths:
            if path.startswith(GENERATORS) and path in self.graft.spans:
                editor.restore(path, self.controls(path))

    def is_controls(self, editor: Editor, path: str, value: object) -> bool:
        if value is ABSENT or value is None:
            return False
        if editor.describer.generator_adapter(value) is not None:
            return shown_of(editor, value) == self.graft.shown[self.graft.first_name_of(path)]
        if path not in self.values:
            self.values[path] = shown_of(editor, self.controls(path))
        return bool(shown_of(editor, value) == self.values[path])

    def follow(self, frame: FrameType, event: str) -> None:
        """Notes the line that gave a variable the control's value, the one that took it, and any copy."""
        # At a function's first line, the change was its caller's.
        line = self.previous.get(frame) or self.previous.get(frame.f_back, ("", 0))
        self.previous[frame] = (frame.f_code.co_filename, frame.f_lineno)
        if event == "return":
            del self.previous[frame]
        paths = [path for path in self.paths if path in self.graft.spans and not path.startswith(UNITS)]
        if self.visits > 0 or self.lines_run > MOST_LINES or not paths or not self.run.has_read:
            return
        self.lines_run += 1
        editor, variables = Editor(self.run.adapters()), locals_of(frame)
        for path in paths[:8]:
            history = self.histories.setdefault(path, {})
            with contextlib.suppress(Exception):
                owner, name, value = editor.find(path)
                first = self.graft.first_name_of(path)
                names = [value] if first == path else [value, editor.find(first)[2]]
                if any(self.is_controls(editor, path, each) for each in names):
                    history.setdefault("loaded", line)
                    history.pop("overwritten", None)
                elif "loaded" in history:
                    history.setdefault("overwritten", line)
                elif any(
                    self.is_controls(editor, path, each) for each in self.twins(path, owner, name, variables)
                ):
                    history.setdefault("copied", line)

    def twins(self, path: str, owner: object, name: str, variables: dict[str, object]) -> list[object]:
        """The same attribute of another object of that class, or a local that hides a global."""
        kind = str(self.graft.shown.get(path.rpartition("/")[0])).split(" ")[1:2]
        if not kind:
            return [variables.get(name)] if path.count("/") == 1 and not path.startswith(GENERATORS) else []
        others = (each for each in variables.values() if [type(each).__name__] == kind and each is not owner)
        return [fields_of(each).get(name) for each in others]

    def on_pass(self) -> None:
        self.deliveries.on_pass()
        if not self.is_due:
            return
        self.is_due = False
        self.run.notes["delivered"] = self.deliveries.count
        editor = Editor(self.run.adapters())
        # A new loader has drawn a seed since the head of the loop.
        for path, state in (self.graft.generators or {}).items():
            if path in self.paths:
                editor.restore(path, state)

    def on_backward(self) -> None:
        if self.visits > 0 and self.watches:
            self.run.lines.drop(*self.watches)
            self.watches, self.previous = [], {}

    def on_update(self) -> None:
        self.on_backward()

    def on_loader(self) -> None:
        self.deliveries.on_loader()

    def on_batch(self, batch: object) -> object:
        self.has_begun_epoch &= self.visits > 0  # an epoch that is read before the loop is not the next one
        batch = self.feed.replace(batch) if self.feed is not None else batch
        self.deliveries.count += 1
        return batch

    def marks_in(self, path: str) -> list[Shown]:
        """Some of the numbers and hashes in the control's value, by which to look for it in a checkpoint."""
        editor = Editor(self.run.adapters())
        marks: list[Shown] = []
        whole = self.graft.shown[self.graft.first_name_of(path)]
        queue = [self.controls(path)] if not str(whole).startswith("rng") else []
        while queue and len(marks) < 4:
            value: Any = queue.pop()
            if (shown := editor.describer.leaf(value)) is not NOT_A_LEAF:
                marks.append(shown)
            elif editor.is_data(value):
                is_sequence = hasattr(value, "__iter__") and not isinstance(value, dict)
                queue += (
                    value
                    if is_sequence
                    else (value if isinstance(value, dict) else fields_of(value)).values()
                )
        return marks or [whole]

    def finish(self) -> None:
        if self.visits == 0:
            raise LookupError("the resumed run never reached the control's loop")
        source = Source()
        about = self.run.notes["about"] = {}
        for path in (each for each in self.paths if not each.startswith(UNITS)):
            lines = {
                event: {"file": at[0], "line": at[1]} for event, at in self.histories.get(path, {}).items()
            }
            marks = self.marks_in(path) if path in self.graft.spans else []
            about[path] = {"source": source_of(path, self.graft.shown, source), "marks": marks, **lines}
