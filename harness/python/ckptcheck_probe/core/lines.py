"""Acting when a line is about to run. Tracing slows the script down, so a watch must be brief."""

from __future__ import annotations

import ast
import contextlib
import functools
import sys
import threading
import tokenize
from collections.abc import Callable
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

from ..boot.imports import file_of
from .frames import is_users, running_frames, users_modules

Line = tuple[str, int]


@functools.cache
def tree_of(file: str) -> ast.Module:
    with contextlib.suppress(OSError, SyntaxError, ValueError), tokenize.open(file) as source:
        return ast.parse(source.read())
    return ast.Module([], [])


@dataclass(frozen=True)
class Loop:
    file: str
    function: str
    header: int
    body: int  # its first line
    targets: tuple[str, ...] = ()


def loops_around(frame: FrameType) -> list[Loop]:
    """Those of the frame's own function, from the outermost."""
    return loops_at(frame.f_code.co_filename, frame.f_code.co_name, frame.f_lineno)


def nodes_around(file: str, line: int) -> list[ast.AST]:
    """Within the line's own function, from the outermost."""
    nodes: list[ast.AST] = []
    node: Any = tree_of(file)
    while node is not None:
        nodes = [] if isinstance(node, (ast.FunctionDef, ast.Lambda)) else [*nodes, node]
        spans = (each for each in ast.iter_child_nodes(node) if hasattr(each, "end_lineno"))
        node = next((each for each in spans if each.lineno <= line <= each.end_lineno), None)  # type: ignore[attr-defined]
    return nodes


@functools.lru_cache(maxsize=4096)
def loops_at(file: str, function: str, line: int) -> list[Loop]:
    loops: list[Loop] = []
    for node in nodes_around(file, line):
        if isinstance(node, (ast.For, ast.While)):
            names = ast.walk(node.target) if isinstance(node, ast.For) else ()
            targets = tuple(each.id for each in names if isinstance(each, ast.Name))
            loops.append(Loop(file, function, node.lineno, node.body[0].lineno, targets))
    return loops


@functools.cache
def names_made_in_loops(file: str, function: str) -> frozenset[str]:
    """The variables of a function, or of "<module>", that are first assigned inside a loop."""
    first: dict[str, bool] = {}

    def visit(node: ast.AST, in_loop: bool) -> None:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            first.setdefault(node.id, in_loop)
        elif isinstance(node, ast.arg):
            first[node.arg] = False
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, (ast.FunctionDef, ast.ClassDef, ast.Lambda, ast.comprehension)):
                visit(child, in_loop or isinstance(node, (ast.For, ast.While)))

    tree = tree_of(file)
    named = (each for each in ast.walk(tree) if isinstance(each, ast.FunctionDef) and each.name == function)
    for scope in [tree] if function == "<module>" else named:
        visit(scope, False)
    return frozenset(name for name, in_loop in first.items() if in_loop)


def has_a_function_with_a_loop() -> bool:
    trees = map(tree_of, filter(is_users, map(file_of, users_modules())))
    functions = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    return any(isinstance(node, (ast.For, ast.While)) for each in functions for node in ast.walk(each))


def running_loops() -> list[Loop]:
    return [loop for frame in running_frames() for loop in loops_around(frame)]


class FromHandler(BaseException):  # noqa: N818
    """Carries what the script's handler raised past the probe's guards, which would swallow it."""

    def __init__(self, error: Exception) -> None:
        super().__init__()
        self.error = error


@dataclass(eq=False)
class Watch:
    wants: Callable[[CodeType], bool]
    action: Callable[[FrameType, str], None]  # it is also told "line" or "return"


class Lines:
    def __init__(self, on_error: Callable[[Exception], None]) -> None:
        self.on_error = on_error
        self.watches: list[Watch] = []
        self.wanted: dict[CodeType, list[Watch]] = {}

    def watch(self, wants: Callable[[CodeType], bool], action: Callable[[FrameType, str], None]) -> Watch:
        self.watches.append(watch := Watch(wants, action))
        self.wanted = {}
        sys.settrace(self.trace)
        threading.settrace(self.trace)
        for frame in running_frames():
            if wants(frame.f_code):
                frame.f_trace = self.trace
        return watch

    def at(self, file: str, function: str, line: int, action: Callable[[], None]) -> Watch:
        def act(frame: FrameType, event: str) -> None:
            if event == "line" and frame.f_lineno == line:
                action()
                _ = frame.f_locals  # or an older snapshot would be written back over a changed cell

        return self.watch(lambda code: code.co_name == function and code.co_filename == file, act)

    def drop(self, *watches: Watch) -> None:
        self.watches = [each for each in self.watches if each not in watches]
        self.wanted = {}
        if not self.watches:
            sys.settrace(None)
            threading.settrace(None)  # type: ignore[arg-type]

    def trace(self, frame: FrameType, event: str, _: object) -> Any:  # noqa: ANN401
        told: list[Watch] = []
        # An action may add a watch for the very line that is about to run.
        while event in ("line", "return") and (due := [w for w in self.watches_of(frame) if w not in told]):
            told.append(due[0])
            try:
                due[0].action(frame, event)
            except FromHandler as carrier:
                raise carrier.error from None
            except Exception as error:
                self.on_error(error)
        return self.trace if self.watches_of(frame) else None

    def watches_of(self, frame: FrameType) -> list[Watch]:
        code = frame.f_code
        if (watches := self.wanted.get(code)) is None:
            watches = self.wanted[code] = [each for each in self.watches if each.wants(code)]
        return watches
