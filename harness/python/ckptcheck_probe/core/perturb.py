"""Experiments that change values in order to see whether they are read, and that move counts forward."""

from __future__ import annotations

import contextlib
import math
from typing import Any

from .edits import Editor, gentle, wild
from .experiment import Experiment, Run
from .frames import running_frames, scopes_by_frame
from .lines import Loop, Watch, loops_around
from .members import ABSENT


class Perturbation(Experiment):
    """After each update. An RNG is also changed as the loop begins, since it may shuffle only there."""

    def __init__(self, run: Run, paths: list[str], is_gentle: bool, loops: list[list[Any]]) -> None:
        super().__init__(run)
        self.paths, self.change = paths, gentle if is_gentle else wild
        self.perturbed: set[str] = set()
        self.watches = [run.lines.at(file, name, header, self.reseed) for file, name, header, *_ in loops[:1]]

    def perturb(self, editor: Editor, paths: list[str]) -> None:
        for path in paths:
            with contextlib.suppress(TypeError, AttributeError):  # its place cannot be written
                if editor.perturb(path, self.change(self.run.updates + 1), self.run.updates + 1):
                    self.perturbed.add(path)

    def reseed(self) -> None:
        editor = Editor(self.run.adapters())
        self.perturb(editor, [p for p in self.paths if editor.describer.generator_adapter(editor.find(p)[2])])
        self.run.lines.drop(*self.watches)

    def on_update(self) -> None:
        self.perturb(Editor(self.run.adapters()), self.paths)

    def finish(self) -> None:
        self.run.notes["perturbed"] = sorted(self.perturbed)


class Advance(Experiment):
    """Adds to the counts after one update, as if many steps had passed. It may end the run after another."""

    def __init__(self, run: Run, at: int, amounts: dict[str, int], until: float = math.inf) -> None:
        super().__init__(run)
        self.at, self.until, self.amounts = at, until, amounts
        self.has_added = False
        self.moved: dict[str, Any] = {}  # the values that it has put
        self.watches: list[Watch] = []

    def add(self, paths: list[str]) -> None:
        editor = Editor(self.run.adapters())
        # All are read first, since two paths may lead to one cell.
        found: list[tuple[str, Any]] = [(path, editor.find(path)) for path in paths]
        for path, (_, _, value) in found:
            if value is not ABSENT and value is not None:
                with contextlib.suppress(TypeError, AttributeError):
                    self.moved[path] = value + self.amounts[path]
                    editor.put(path, self.moved[path], lambda _: True)

    def add_in_each_turn(self, loop: Loop, paths: list[str]) -> None:
        """A `for` loop sets its variable anew each time. Its first line may run many times in one turn."""
        due: list[str] = []

        def begin() -> None:
            due[:] = paths

        def add() -> None:
            if due:
                self.add(due)
                due.clear()

        for line, action in ((loop.header, begin), (loop.body, add)):
            self.watches.append(self.run.lines.at(loop.file, loop.function, line, action))

    def on_undo(self) -> None:
        """It took a warm-up for training. The script may have set its counts anew since."""
        editor = Editor(self.run.adapters())
        for path, moved in self.moved.items():
            value: Any = editor.find(path)[2]
            with contextlib.suppress(TypeError, AttributeError):
                if abs(value - moved) < abs(self.amounts[path]) / 2:
                    editor.put(path, value - self.amounts[path], lambda _: True)
        self.run.lines.drop(*self.watches)
        self.has_added, self.moved, self.watches = False, {}, []

    def on_update(self) -> None:
        if self.run.updates >= self.at and not self.has_added:
            self.has_added = True
            self.add(list(self.amounts))
            for frame, scope in scopes_by_frame(running_frames()).items():
                for loop in loops_around(frame):
                    paths = [path for name in loop.targets if (path := f"{scope}/{name}") in self.amounts]
                    if paths:
                        self.add_in_each_turn(loop, paths)
        if self.run.updates >= self.until:
            self.run.end()
