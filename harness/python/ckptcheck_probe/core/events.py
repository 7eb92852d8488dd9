"""An experiment that finds the branches which a growing count first takes after the tested steps."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator
from types import FrameType
from typing import Any

from .adapter import Shown
from .census import Census
from .experiment import Experiment, Run
from .frames import is_users, running_frames
from .lines import Line, Loop, running_loops
from .output import Table
from .source import Source, name_of
from .thresholds import Count, Looks, Thresholds
from .transplant import units_of

MESSAGES = {"print", "write", "debug", "info", "warn", "warning", "log", "add_scalar", "set_postfix", "flush"}


def called_by(statement: ast.stmt) -> str | None:
    call = statement.value if isinstance(statement, ast.Expr) else None
    return name_of(call.func) if isinstance(call, ast.Call) else None


def ends_training(statement: ast.AST) -> bool:
    if not isinstance(statement, ast.If):
        return isinstance(statement, ast.While)
    return isinstance(statement.body[-1], (ast.Break, ast.Raise)) or called_by(statement.body[-1]) == "exit"


def may_change_state(statement: ast.AST) -> bool:
    if not isinstance(statement, ast.If) or ends_training(statement):
        return False
    return any(called_by(each) not in MESSAGES for each in [*statement.body, *statement.orelse])


class Schedule(Thresholds):
    """Its three looks are a period apart. Only a count that gains as much in both periods can be moved."""

    def __init__(self, looks: Looks, total: int) -> None:
        super().__init__(looks, total)
        self.gains: dict[str, int] = {}
        for path, count in self.counts.items():
            a, b, c = (look.get(path) for _, look in looks)
            if count.rate != 0 and isinstance(a, (int, float)) and isinstance(b, (int, float)):
                self.gains.update({path: round(b - a)} if c == 2 * b - a and (b - a) % 1 == 0 else {})

    def evaluate(self, node: ast.AST) -> Count | None:
        """An argument or a property that no census shows is guessed from its name."""
        count, name = super().evaluate(node), name_of(node) or ""
        if count is not None:
            return count
        if "epoch" in name:
            rising = (self.counts[path] for path, gain in self.gains.items() if gain > 0)
            return min(rising, key=lambda each: (each.rate, each.value), default=None)
        return Count(self.updates, 1) if "step" in name or "iter" in name else None

    def steps_of(self, thresholds: Iterator[Table]) -> list[int]:
        known = (each for each in thresholds if not each["is_guess"] and not each["is_a_length"])
        return sorted({math.ceil(each["at"]) for each in known})

    def end_of(self, loop: ast.For) -> list[int]:
        for call in (each for each in ast.walk(loop.iter) if isinstance(each, ast.Call) and each.args):
            if name_of(call.func) in ("range", "trange"):
                stop = self.evaluate(call.args[:2][-1])
                return self.steps_of(self.meeting(self.evaluate(loop.target), stop, ""))
        return []

    def branches(self, source: Source, lines: set[Line]) -> Iterator[tuple[Any, Any]]:
        """Each test with its statement, if that has run."""
        for test in source.tests:
            statement, part = next(each for each in source.around(test) if isinstance(each[0], ast.stmt))
            if part is getattr(statement, "test", None):
                span = range(statement.lineno, part.end_lineno + 1)
                yield from [(test, statement)] if any((source.files[test], n) in lines for n in span) else []

    def events(self, source: Source, lines: set[Line], loops: list[Loop]) -> Table:
        """`loops` are those around an update, from the outermost."""
        headers = [(each.file, each.header) for each in loops]
        outermost = (n for n in source.files if isinstance(n, ast.For) and source.line_of(n) in headers[:1])
        ends = [step for loop in outermost for step in self.end_of(loop)]
        events = []
        for test, statement in self.branches(source, lines):
            steps = self.steps_of(self.in_test(test, ""))
            is_periodic = isinstance(test, ast.BinOp)
            if ends_training(statement):
                around = (statement, *(each for each, _ in source.around(statement)))
                loop = next((each for each in around if isinstance(each, (ast.For, ast.While))), None)
                is_sure = test is statement.test and not is_periodic
                ends += steps if is_sure and loop is not None and source.line_of(loop) in headers else []
            elif steps and may_change_state(statement):
                if (
                    is_periodic
                    and (count := self.evaluate(test.left))
                    and (limit := self.evaluate(test.right))
                ):
                    steps.append(steps[0] + round(limit.value / abs(count.rate)))
                file, line = source.line_of(test)
                events.append({"file": file, "line": line, "steps": steps, "is_periodic": is_periodic})
        return {"events": events, "gains": self.gains, **({"end": min(ends)} if ends else {})}


class Events(Experiment):
    """It also lists the state after the last update, with the units, which no other look has."""

    def __init__(self, run: Run, period: int) -> None:
        super().__init__(run)
        self.moments = (1, 1 + period, 1 + 2 * period)
        self.looks: dict[int, dict[str, Shown]] = {}
        self.lines: set[Line] = set()
        self.loops: list[Loop] = []
        self.watch = run.lines.watch(lambda code: is_users(code.co_filename), self.note)

    def note(self, frame: FrameType, event: str) -> None:
        self.lines.add((frame.f_code.co_filename, frame.f_lineno))

    def on_update(self) -> None:
        run = self.run
        if run.updates in self.moments or run.updates == run.total:
            look = self.looks[run.updates] = Census(running_frames(), run.adapters()).look.shown
            if run.updates == run.total:
                run.at_cuts["cut"] = {**look, **{path: unit.shown for path, unit in units_of(run).items()}}
        if run.updates == self.moments[-1]:
            self.loops = running_loops()
            run.lines.drop(self.watch)

    def finish(self) -> None:
        if all(each in self.looks for each in self.moments):
            schedule = Schedule([(each, self.looks[each]) for each in self.moments], self.run.total)
            self.run.notes.update(schedule.events(Source(), self.lines, self.loops))
