"""Where the user's code writes and reads a name, and which conditions stand before a read.

This only directs experiments and points at lines. It goes by names, so it may find too much, and it excuses
nothing.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ..boot.imports import file_of
from .frames import is_users, users_modules
from .lines import Line, tree_of

MUTATORS = {"append", "appendleft", "extend", "add", "update", "pop", "popleft", "insert", "setdefault"}
EXITS = (ast.Return, ast.Continue, ast.Break)
DEEPEST_CALLS = 3


def name_of(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
        return node.slice.value if isinstance(node.slice.value, str) else name_of(node.value)
    return node.attr if isinstance(node, ast.Attribute) else None


def names_in(node: ast.AST) -> set[str]:
    return set(filter(None, map(name_of, ast.walk(node))))


def is_test(node: ast.AST) -> bool:
    return isinstance(node, ast.Compare) or (isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod))


class Source:
    def __init__(self) -> None:
        self.parents: dict[ast.AST, Any] = {}
        self.files: dict[ast.AST, str] = {}
        self.uses: dict[str, list[Any]] = defaultdict(list)
        self.tests: list[Any] = []
        self.truth_tests: list[Any] = []
        for file in filter(is_users, map(file_of, users_modules())):
            for node in ast.walk(tree_of(file)):
                self.files[node] = file
                self.parents.update(dict.fromkeys(ast.iter_child_nodes(node), node))
                if (name := name_of(node)) is not None:
                    self.uses[name].append(node)
                if is_test(node):
                    self.tests.append(node)
                if isinstance(node, (ast.If, ast.While)):
                    self.truth_tests.append(getattr(node.test, "operand", node.test))

    def line_of(self, node: Any) -> Line:  # noqa: ANN401
        return self.files[node], node.lineno

    def place_of(self, test: Any) -> str:  # noqa: ANN401
        return f"{self.files[test]}:{test.lineno}"

    def around(self, node: ast.AST) -> Iterator[tuple[Any, Any]]:
        """Each enclosing node, with its child on the way here."""
        while (parent := self.parents.get(node)) is not None:
            yield parent, node
            node = parent

    def is_called(self, node: ast.AST) -> bool:
        return getattr(self.parents.get(node), "func", None) is node

    def is_changed(self, node: Any) -> bool:  # noqa: ANN401
        parent = self.parents[node]
        if isinstance(parent, ast.Attribute) and self.is_called(parent):
            return parent.attr in MUTATORS or parent.attr.endswith("_")
        return (
            isinstance(parent, ast.Subscript) and isinstance(parent.ctx, ast.Store) and parent.value is node
        )

    def definition_of(self, name: str, within: str) -> Line | None:
        """Where it is changed in training, or else where it is made. `within` names its class or function."""

        def rank(node: Any) -> tuple[bool, bool, bool, Line]:  # noqa: ANN401
            scopes = [getattr(each, "name", "") for each, _ in self.around(node)]
            in_loop = any(isinstance(each, (ast.For, ast.While)) for each, _ in self.around(node))
            changes = isinstance(self.parents[node], ast.AugAssign) or self.is_changed(node)
            is_later = in_loop or (any(scopes) and "__init__" not in scopes)
            return within not in scopes, not changes, not is_later, self.line_of(node)

        stores = [n for n in self.uses.get(name, []) if isinstance(n.ctx, ast.Store) or self.is_changed(n)]
        return min(map(rank, stores))[-1] if stores else None

    def first_use_of(self, name: str) -> Line | None:
        return min(map(self.line_of, self.uses.get(name, [])), default=None)

    def reads_of(self, name: str) -> list[Any]:
        """Without those that only go into a message."""

        def is_message(node: ast.AST) -> bool:
            return isinstance(node, (ast.Raise, ast.ExceptHandler)) or (
                isinstance(node, ast.Call) and name_of(node.func) == "print"
            )

        loads = (n for n in self.uses.get(name, []) if isinstance(n.ctx, ast.Load) and not self.is_called(n))
        return [n for n in loads if not any(is_message(each) for each, _ in self.around(n))]

    def conditions_within_line(self, node: ast.AST) -> list[ast.AST]:
        """Those that can skip it although its line runs."""
        conditions: list[ast.AST] = []
        for parent, child in self.around(node):
            if isinstance(parent, ast.BoolOp):
                conditions += parent.values[: parent.values.index(child)]
            elif isinstance(parent, ast.IfExp) and child is not parent.test:
                conditions.append(parent.test)
        return conditions

    def conditions_of(self, node: ast.AST, depth: int = DEEPEST_CALLS) -> list[ast.AST]:
        conditions = self.conditions_within_line(node)
        for parent, child in self.around(node):
            if isinstance(parent, (ast.If, ast.While)) and child is not parent.test:
                conditions.append(parent.test)
            body = getattr(parent, "body", None)
            for earlier in body[: body.index(child)] if isinstance(body, list) and child in body else []:
                if isinstance(earlier, ast.If) and any(isinstance(e, EXITS) for e in ast.walk(earlier)):
                    conditions.append(earlier.test)
            if isinstance(parent, ast.FunctionDef):
                for use in self.uses.get(parent.name, []) if depth > 0 else []:
                    conditions += self.conditions_of(use, depth - 1)
                break
        return conditions

    def is_in_callback(self, node: ast.AST) -> bool:
        """Whether it is in a function that the user's code never calls, and that a library might."""
        function = next(
            (e for e, _ in self.around(node) if isinstance(e, (ast.FunctionDef, ast.Lambda))), None
        )
        if not isinstance(function, ast.FunctionDef):
            return function is not None
        uses = self.uses.get(function.name, [])
        return not any(map(self.is_called, uses)) and bool(
            uses or getattr(self.parents[function], "bases", [])
        )
