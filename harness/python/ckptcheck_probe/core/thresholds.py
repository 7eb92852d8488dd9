"""The later steps at which a growing count meets a number that the code compares it with."""

from __future__ import annotations

import ast
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from .adapter import Shown
from .output import Table
from .source import Source, name_of

LATEST = 10**9
NEAR_THE_END = 0.95  # of a run, where its last phase has begun
Looks = list[tuple[int, dict[str, Shown]]]  # each after so many updates


class Count(NamedTuple):
    value: float
    rate: float  # for each update
    is_a_length: bool = False


def variable_in(path: str) -> str:
    """Its last name that is neither an index nor a digest."""
    names = (each for each in reversed(path.split("/")[1:]) if not re.match(r"[\d#<']", each))
    return next(names, "").replace("|", "/")


def amount_of(shown: Shown) -> float | None:
    """A number, or the length of a container."""
    if isinstance(shown, str):
        length = re.match(r"(?:list|dict|set)\[(\d+)", shown)
        return int(length[1]) if length else None
    return shown if type(shown) in (int, float) else None


def counts_in(looks: Looks) -> dict[str, Count]:
    """What never changed, and the whole numbers that only ever moved one way and still did."""
    updates, last = looks[-1]
    counts = {}
    for path in last:
        series = [(at, amount) for at, look in looks if (amount := amount_of(look.get(path))) is not None]
        amounts = [amount for _, amount in series]
        if len(series) < 2 or series[-1][0] != updates or not all(map(math.isfinite, amounts)):
            continue
        halfway = next((amount for at, amount in reversed(series) if 2 * at <= updates), amounts[0])
        if amounts[0] == amounts[-1] == max(amounts) == min(amounts):
            counts[path] = Count(amounts[-1], 0)
        elif sorted(amounts) in (amounts, amounts[::-1]) and halfway != amounts[-1] and amounts[-1] % 1 == 0:
            rate = (amounts[-1] - amounts[0]) / (updates - series[0][0])
            counts[path] = Count(amounts[-1], rate, isinstance(last[path], str))
    return counts


class Thresholds:
    def __init__(self, looks: Looks, total: int) -> None:
        self.total = total
        self.updates, self.last = looks[-1]
        self.counts = counts_in(looks)
        self.named: dict[str, list[Count | None]] = defaultdict(list)
        self.items: dict[str | None, list[Count | None]] = defaultdict(
            list
        )  # of each list, and the keys of each dict
        for path, count in self.counts.items():
            owner, _, name = path.rpartition("/")
            if name.isdigit():
                is_a_key = str(self.last.get(owner)).startswith("dict")
                self.items[variable_in(path)].append(Count(int(name), 0) if is_a_key else count)
        for path in self.last:
            if not str(self.last[path]).startswith(("@", "object")):
                self.named[variable_in(path)].append(self.counts.get(path))

    def evaluate(self, node: ast.AST) -> Count | None:
        if isinstance(node, ast.Constant):
            return Count(node.value, 0) if type(node.value) in (int, float) else None  # type: ignore[arg-type]
        if isinstance(node, ast.Call) and name_of(node.func) in ("len", "int") and len(node.args) == 1:
            return self.evaluate(node.args[0])
        if (name := name_of(node)) is not None:
            return max(filter(None, self.named.get(name, [])), key=lambda each: each.rate != 0, default=None)
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            return self.evaluate(ast.BinOp(ast.Constant(0), ast.Sub(), node.operand))
        if not isinstance(node, ast.BinOp):
            return None
        a, b = self.evaluate(node.left), self.evaluate(node.right)
        if a is None or b is None:
            return None
        is_a_length = a.is_a_length or b.is_a_length
        if isinstance(node.op, (ast.Add, ast.Sub)):
            sign = 1 if isinstance(node.op, ast.Add) else -1
            return Count(a.value + sign * b.value, a.rate + sign * b.rate, is_a_length)
        if (
            isinstance(node.op, (ast.Pow, ast.LShift))
            and a.rate == b.rate == 0 < a.value < LATEST
            and 0 <= b.value < 32
        ):
            return Count(a.value**b.value if isinstance(node.op, ast.Pow) else a.value * 2**b.value, 0)
        if isinstance(node.op, ast.Mult) and a.rate * b.rate == 0:
            return Count(a.value * b.value, a.rate * b.value + b.rate * a.value, is_a_length)
        if isinstance(node.op, (ast.Div, ast.FloorDiv)) and b.rate == 0 and b.value != 0:
            return Count(a.value / b.value, a.rate / b.value, is_a_length)
        return None

    def meeting(self, count: Count | None, limit: Count | None, place: str) -> Iterator[Table]:
        """What cannot be evaluated, such as an argument, may count the steps."""
        if limit is None or limit.rate != 0 or (count is None and limit.value % 1 != 0):
            return
        value, rate, is_a_length = count or Count(self.updates, 1)
        # The end of the loop moves with the total, so no run gets past it.
        at = self.updates + (limit.value - value) / rate if rate != 0 else 0
        is_the_end = limit.value % self.total in (0, 1) and at <= self.updates * (1 + 1 / self.total) + 2
        if not is_the_end and self.updates < at < LATEST:
            yield {"place": place, "at": at, "is_guess": count is None, "is_a_length": is_a_length}

    def items_of(self, node: ast.AST) -> list[Count | None]:
        """Those of a list that is written out, or that a variable holds."""
        if isinstance(node, (ast.List, ast.Tuple, ast.Set)):
            return list(map(self.evaluate, node.elts))
        return self.items.get(name_of(node), [])

    def in_test(self, test: ast.BinOp | ast.Compare, place: str) -> Iterator[Table]:
        if isinstance(test, ast.BinOp):  # a period that has come round once has been tested
            yield from self.meeting(self.evaluate(test.left), self.evaluate(test.right), place)
        elif isinstance(test.ops[0], (ast.In, ast.NotIn)):
            for item in self.items_of(test.comparators[0]):
                yield from self.meeting(self.evaluate(test.left), item, place)
        else:
            sides = [self.evaluate(each) for each in [test.left, *test.comparators]]
            for left, right in zip(sides, sides[1:]):
                yield from self.meeting(left, right, place)
                yield from self.meeting(right, left, place)

    def in_source(self, source: Source) -> Iterator[Table]:
        for test in source.tests:
            yield from self.in_test(test, source.place_of(test))
        # `while left:` and `if not left:` compare with zero.
        for test in source.truth_tests:
            if (count := self.evaluate(test)) is not None:
                yield from self.meeting(count, Count(0, 0), source.place_of(test))

    def in_objects(self) -> Iterator[Table]:
        """A library's code is not read. Its limits lie beside its counts, as a scheduler's milestones and a
        deque's maxlen do."""
        limits = defaultdict(set)
        for path, count in self.counts.items():
            owner, _, name = path.rpartition("/")
            is_in_dict = name.isdigit() and str(self.last.get(owner)).startswith("dict")
            if name.isdigit():
                owner = owner.rpartition("/")[0]
            if (
                count.rate == 0
                and type(self.last[path]) is int
                and str(self.last.get(owner)).startswith("object")
            ):
                limits[owner].add(int(name) if is_in_dict else count.value)
        for path, count in self.counts.items():
            yield from self.meeting(count, self.counts.get(f"{path}/maxlen"), f"{path}/maxlen")
            for limit in sorted(limits.get(path.rpartition("/")[0], ())) if count.rate > 0 else []:
                yield from self.meeting(count, Count(limit, 0), path)

    def ends_of_ranges(self, source: Source) -> Iterator[Table]:
        for loop in (each for each in source.files if isinstance(each, ast.For)):
            count = self.evaluate(loop.target)
            for call in ast.walk(loop.iter) if count is not None and count.rate > 0 else ():
                if isinstance(call, ast.Call) and call.args and name_of(call.func) in ("range", "trange"):
                    yield from self.meeting(count, self.evaluate(call.args[:2][-1]), source.place_of(loop))

    def notes(self, source: Source, steps: int) -> Table:
        """In the script's own steps, of which it has made so many."""
        scale = steps / self.updates
        found = [
            {**each, "at": math.ceil(each["at"] * scale)}
            for each in (*self.in_source(source), *self.in_objects())
        ]
        movable = (path for path, count in self.counts.items() if count.rate != 0)
        rates = {path: self.counts[path].rate / scale for path in movable if type(self.last[path]) is not str}
        end = max((each["at"] for each in self.ends_of_ranges(source)), default=0)
        return {"thresholds": found, "rates": rates, "near_the_end": int(NEAR_THE_END * end * scale)}
