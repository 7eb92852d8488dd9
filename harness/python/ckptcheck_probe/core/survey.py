"""An experiment that changes nothing. It finds the training loop, and the reads that have yet to run."""

from __future__ import annotations

import ast
import dataclasses
import time
from collections import Counter
from collections.abc import Iterable
from types import FrameType

from .adapter import Shown
from .census import GENERATORS
from .experiment import Experiment, Run
from .frames import is_users
from .lines import Line, Loop, loops_around, loops_at, running_loops
from .output import Table
from .source import Source, is_test, names_in
from .thresholds import variable_in

DRAWS = {
    "python": ["random"],
    "numpy": ["random"],
    "torch": ["rand", "randn", "randint", "randperm", "rand_like", "randn_like", "multinomial", "bernoulli"],
}


def users_part(path: str, look: dict[str, Shown]) -> str:
    """The path as far as the first object of a library, whose insides the user's code does not name."""
    names = path.split("/")
    prefixes = ("/".join(names[: length + 1]) for length in range(len(names)))
    return next((each for each in prefixes if str(look.get(each)).split(" ")[2:3] == ["library"]), path)


def source_of(path: str, look: dict[str, Shown], source: Source) -> Table:
    """The line of the user's code that changes or makes a value, or else the nearest object that holds it."""
    line: Line | None = None
    if path.startswith(GENERATORS):
        line = min(filter(None, map(source.first_use_of, DRAWS.get(variable_in(path), []))), default=None)
    while line is None and "/" in path and not path.startswith(GENERATORS):
        owner = path.rpartition("/")[0]
        kind, *rest = [
            *str(look.get(owner, "- " + owner.removesuffix("()").partition("#")[0])).split(" "),
            "",
            "",
        ][1:]
        if rest[0] == "library":
            line = source.first_use_of(kind)
        elif not path.rpartition("/")[2].isdigit():
            line = source.definition_of(variable_in(path), kind)
        path = owner
    return {"file": line[0], "line": line[1]} if line else {}


class Survey(Experiment):
    def __init__(self, run: Run, paths: list[str]) -> None:
        super().__init__(run)
        self.paths = paths
        self.counts: Counter[Line] = Counter()
        self.seen: dict[
            Line, tuple[str, float, float]
        ] = {}  # the function, and its first and last time there
        self.in_loop: set[Line] = set()
        self.loops: list[Loop] = []
        run.lines.watch(lambda code: is_users(code.co_filename), self.count)

    def count(self, frame: FrameType, event: str) -> None:
        line = (frame.f_code.co_filename, frame.f_lineno)
        if event != "line" or self.counts[line] > self.run.total:
            return
        self.counts[line] += 1
        now = time.process_time()
        if line not in self.seen and any(loop.header != line[1] for loop in loops_around(frame)[-1:]):
            self.in_loop.add(line)
        self.seen[line] = (frame.f_code.co_name, self.seen.get(line, ("", now))[1], now)

    def on_update(self) -> None:
        self.loops = self.loops or running_loops()

    def on_undo(self) -> None:
        self.loops = []

    def last_line(self, lines: Iterable[Line], steps: int) -> list[object] | None:
        """Of the lines that ran once in each step, the last one in the loop that took the longest."""
        once = {line: self.seen[line] for line in lines if self.counts[line] == steps}
        longest = max((last - first for _, first, last in once.values()), default=0)
        timed = [(first, line) for line, (_, first, last) in once.items() if last - first >= longest / 2]
        if not timed:
            return None
        line = max(timed)[1]
        return [line[0], once[line][0], line[1]]

    def boundary(self) -> list[list[object]] | None:
        """One line for each loop that trains. Several are known only from their step lines."""
        if len(self.run.steps_begun) < 2:
            ends = [self.last_line(self.in_loop, self.run.total)]
        else:
            loops = {line: loops_at(line[0], self.seen[line][0], line[1]) for line in self.in_loop}
            ends = []
            for line, steps in self.run.steps_begun.items():
                around = {
                    each for each in loops_at(line[0], self.seen[line][0], line[1]) if each.header != line[1]
                }
                ends.append(self.last_line((each for each in loops if around <= set(loops[each])), steps))
        return [each for each in ends if each] if all(ends) else None

    def is_repeated(self, read: ast.AST, source: Source) -> bool:
        """A loop reads its range only once, although that line runs in each turn."""
        starts_a_loop = any(isinstance(e, ast.For) and part is e.iter for e, part in source.around(read))
        return not starts_a_loop and self.counts.get(source.line_of(read), 0) > 1

    def about(self, path: str, source: Source, moving: set[str]) -> Table:
        """`waits` has the reads that a changing value may yet let run, and `tests` what decides that."""
        look = self.run.looks[-1][1]
        name = variable_in(users_part(path, look))
        if path.startswith(GENERATORS):
            reads = [node for each in DRAWS.get(name, []) for node in source.uses.get(each, [])]
        else:
            reads = source.reads_of(name)
        waits, tests, periods = [], {path}, []
        for read in reads:
            has_run = source.line_of(read) in self.counts
            conditions = source.conditions_within_line(read) if has_run else source.conditions_of(read)
            changing = [each for each in conditions if names_in(each) & moving]
            compared = [node for each in changing for node in ast.walk(each) if is_test(node)]
            if compared or (not has_run and (changing or source.is_in_callback(read))):
                waits.append(source.place_of(read))
            own = [each for each, _ in source.around(read) if is_test(each)]
            tests.update(
                map(source.place_of, [*compared, *own, *([read] if read in source.truth_tests else [])])
            )
            periods += [source.place_of(each) for each in own if isinstance(each, ast.BinOp)]
        return {
            "source": source_of(path, look, source),
            "waits": waits,
            "tests": sorted(tests),
            "periods": periods,
            "repeated": [source.place_of(each) for each in reads if self.is_repeated(each, source)],
        }

    def finish(self) -> None:
        if not self.run.looks:
            self.run.notes["boundary"] = self.boundary()
            return
        source = Source()
        last = self.run.looks[-1][1]
        moving = {variable_in(p) for _, look in self.run.looks for p in last if look.get(p) != last[p]}
        self.run.notes["loops"] = [dataclasses.astuple(each) for each in self.loops]
        self.run.notes["about"] = {path: self.about(path, source, moving) for path in self.paths}
