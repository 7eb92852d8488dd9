"""Which of the loop's variables the control reads after the cut, and which it first assigns anew.

A resumed run has neither kind at the head of its loop. The second kind is a temporary, but the first is state
that the loop makes on its first pass, as a lazily started average is.
"""

from __future__ import annotations

import ast
import functools
from collections import defaultdict
from types import CodeType, FrameType

from .experiment import Run
from .frames import is_users, running_frames, scopes_by_frame
from .lines import Watch, names_made_in_loops, tree_of
from .members import ABSENT

MOST_LINES = 20_000


@functools.cache
def reads_by_line(file: str) -> dict[int, set[str]]:
    """Without a name that an earlier statement of the same line assigns."""
    nodes = list(ast.walk(tree_of(file)))
    assigned: dict[tuple[int | None, str], int] = {}
    for statement in (each for each in nodes if isinstance(each, ast.Assign)):
        for target in statement.targets:
            for name in ast.walk(target):
                if isinstance(name, ast.Name) and isinstance(name.ctx, ast.Store):
                    assigned.setdefault((statement.end_lineno, name.id), statement.end_col_offset or 0)
    increased = {node.target for node in nodes if isinstance(node, ast.AugAssign)}
    reads = defaultdict(set)
    for node in nodes:
        if isinstance(node, ast.Name) and (isinstance(node.ctx, ast.Load) or node in increased):
            if node.col_offset <= assigned.get((node.lineno, node.id), node.col_offset):
                reads[node.lineno].add(node.id)
    return dict(reads)


def sees(code: CodeType, owner: CodeType, name: str) -> bool:
    is_global = owner.co_name == "<module>" and code.co_filename == owner.co_filename
    return code is owner or name in code.co_freevars or (is_global and name in code.co_names)


class FirstUses:
    """It starts at the head of the loop. A variable that is in neither note was not used."""

    def __init__(self, run: Run) -> None:
        self.run, self.lines_run = run, 0
        self.unused: dict[str, tuple[FrameType, str, object]] = {}
        for frame, scope in scopes_by_frame(running_frames()).items():
            names = names_made_in_loops(frame.f_code.co_filename, frame.f_code.co_name)
            for name in filter(frame.f_locals.__contains__, names):
                self.unused[f"{scope}/{name}"] = (frame, name, frame.f_locals[name])
        self.read: list[str] = []
        self.assigned: list[str] = []
        run.notes.update(read_after_cut=self.read, assigned_after_cut=self.assigned)
        self.watch: Watch = run.lines.watch(self.may_use, self.follow)

    def may_use(self, code: CodeType) -> bool:
        return is_users(code.co_filename) and any(
            sees(code, owner.f_code, name) for owner, name, _ in self.unused.values()
        )

    def follow(self, frame: FrameType, event: str) -> None:
        reads = reads_by_line(frame.f_code.co_filename).get(frame.f_lineno, ()) if event == "line" else ()
        for path, (owner, name, value) in list(self.unused.items()):
            if owner.f_locals.get(name, ABSENT) is not value:
                self.assigned.append(path)
            elif name in reads and sees(frame.f_code, owner.f_code, name):
                self.read.append(path)
            else:
                continue
            del self.unused[path]
        self.lines_run += 1
        if not self.unused or self.lines_run > MOST_LINES:
            self.stop()

    def stop(self) -> None:
        self.unused = {}
        self.run.lines.drop(self.watch)
