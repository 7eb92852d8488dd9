"""Where to count the steps of a script with no optimizer: in the innermost loop that trains and saves."""

from __future__ import annotations

import ast
import functools
import re
import sys
from dataclasses import dataclass

from ..core.frames import is_users, running_frames
from ..core.lines import nodes_around, tree_of
from ..core.source import name_of
from .handlers import handled_signals

SAVING = re.compile(r"save|checkpoint|dump|write|persist", re.IGNORECASE)
TRAINING = re.compile(r"fit|step|update|train|learn|epoch", re.IGNORECASE)


@dataclass(frozen=True)
class SavingLoop:
    first: str  # "FILE:LINE", with which each step begins
    after_save: str | None  # the same, if the save comes before most of the training
    trains: bool  # and does not only go through the parts of a save, or try it again


def may_train(node: ast.AST, own_functions: set[str]) -> bool:
    if isinstance(node, ast.Call):
        name: str = getattr(node.func, "id", "") or getattr(node.func, "attr", "")
        return not SAVING.search(name) and (name in own_functions or TRAINING.search(name) is not None)
    if isinstance(node, ast.Assign):
        read = {ast.unparse(each) for each in ast.walk(node.value) if isinstance(each, ast.expr)}
        return isinstance(node.value, ast.BinOp) and any(ast.unparse(each) in read for each in node.targets)
    return isinstance(node, (ast.AugAssign, ast.For, ast.While))


def skips_old_steps(statement: ast.stmt) -> bool:
    """As `if step < start: continue` does."""
    if not isinstance(statement, ast.If) or not isinstance(statement.body[-1], ast.Continue):
        return False
    return any(isinstance(each, (ast.Lt, ast.LtE, ast.Gt, ast.GtE)) for each in ast.walk(statement.test))


def training_in(statements: list[ast.stmt], own_functions: set[str]) -> int:
    return sum(may_train(node, own_functions) for each in statements for node in ast.walk(each))


def start_of(body: list[ast.stmt], save: int) -> int:
    """The index of the statement with which a step begins."""
    return max((i + 1 for i in range(min(save, len(body) // 2)) if skips_old_steps(body[i])), default=0)


def loops_that_leave(body: list[ast.stmt], own_functions: set[str]) -> list[list[ast.stmt]]:
    """The bodies of inner loops that train, and that may save or end early, as on a signal."""

    def leaves(statement: ast.stmt) -> bool:
        called = (name_of(each.func) or "" for each in ast.walk(statement) if isinstance(each, ast.Call))
        return isinstance(statement, ast.If) and (
            isinstance(statement.body[-1], (ast.Break, ast.Return, ast.Raise))
            or any(name.endswith("exit") for name in called)
        )

    inner = (node.body for each in body for node in ast.walk(each) if isinstance(node, (ast.For, ast.While)))
    return [each for each in inner if any(map(leaves, each)) and training_in(each, own_functions)]


@functools.lru_cache(maxsize=1024)
def saving_loops_at(file: str, function: str, line: int) -> list[SavingLoop]:
    own_functions = {each.name for each in ast.walk(tree_of(file)) if isinstance(each, ast.FunctionDef)}
    loops = []
    for body in (each.body for each in nodes_around(file, line) if isinstance(each, (ast.For, ast.While))):
        save = max((index for index, each in enumerate(body) if each.lineno <= line), default=0)
        start = start_of(body, save)
        before, after = (training_in(each, own_functions) for each in (body[start:save], body[save + 1 :]))
        only_saves = SAVING.search(function) is not None and TRAINING.search(function) is None
        trains = before + after > 0 and not only_saves
        after_save = f"{file}:{body[save + 1].lineno}" if after > before else None
        loops.append(SavingLoop(f"{file}:{body[start].lineno}", after_save, trains))
    # An emergency save comes after a turn of that loop, so its turns must be the steps.
    for inner in loops_that_leave(body, own_functions)[:1] if loops and handled_signals() else []:
        loops.append(SavingLoop(f"{file}:{inner[start_of(inner, len(inner))].lineno}", None, True))
    return loops


def enclosing_loops() -> dict[str, object]:
    """Those around a write, from the outermost to the one whose steps are to be counted."""
    frames = [each for each in running_frames() if is_users(each.f_code.co_filename)]
    loops = [
        loop for f in frames for loop in saving_loops_at(f.f_code.co_filename, f.f_code.co_name, f.f_lineno)
    ]
    while len(loops) > 1 and not loops[-1].trains:
        loops.pop()
    fields: dict[str, object] = {"loops": [each.first for each in loops], "has_torch": "torch" in sys.modules}
    return {**fields, "after_save": loops[-1].after_save} if loops and loops[-1].after_save else fields
