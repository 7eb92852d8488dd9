"""What the user's source suggests that a run could be given. The harness tries each before it believes it."""

from __future__ import annotations

import ast
from collections import defaultdict

from ..boot.imports import file_of
from ..core.frames import is_users, users_modules
from ..core.lines import tree_of


def name_of(node: ast.AST) -> str | None:
    """`x`, `args.x`, `config["x"]` and `config.get("x")` all name x."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute):
        return node.attr
    key: ast.AST | None = node.slice if isinstance(node, ast.Subscript) else None
    if isinstance(node, ast.Call) and node.args and name_of(node.func) == "get":
        key = node.args[0]
    return key.value if isinstance(key, ast.Constant) and isinstance(key.value, str) else None


class SourceHints:
    def __init__(self) -> None:
        self.literals: dict[str, set[str]] = defaultdict(set)  # the words with which a name is compared
        self.keys: set[str] = set()  # that are looked up, and that a config file may lack
        for file in filter(is_users, map(file_of, users_modules())):
            for node in ast.walk(tree_of(file)):
                self.note(node)

    def note(self, node: ast.AST) -> None:
        if isinstance(node, ast.Compare) and (name := name_of(node.left)) is not None:
            constants = (each.value for each in ast.walk(node) if isinstance(each, ast.Constant))
            self.literals[name].update(
                each for each in constants if str(each).isalpha() and type(each) is str
            )
        is_looked_up = isinstance(node, (ast.Attribute, ast.Subscript, ast.Call))
        if is_looked_up and "resume" in (key := name_of(node) or "").lower():
            self.keys.add(key)
