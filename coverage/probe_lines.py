"""The probe's line coverage: `probe_lines.py instrument COPY HITS`, and then `probe_lines.py report HITS`.

A tracer would not do. The probe traces lines itself, much of it runs inside such callbacks, and its processes
are forked and killed. So in a copy of the probe, each statement first sets a byte in a file that all share.
"""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

SOURCE = Path("harness/python")
PACKAGE = "ckptcheck_probe"
# Goes into sitecustomize, which runs before any other module of the probe.
SHARED = """
import builtins, mmap
with open({hits!r}, "r+b") as file:
    builtins.__probe_hits__ = mmap.mmap(file.fileno(), 0)
"""


def sources() -> list[Path]:
    return [*SOURCE.glob("sitecustomize.py"), *sorted((SOURCE / PACKAGE).rglob("*.py"))]


def is_counted(statement: ast.stmt) -> bool:
    """A docstring and a `from __future__` must stay first, and a `global` does not run."""
    is_constant = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    is_future = isinstance(statement, ast.ImportFrom) and statement.module == "__future__"
    return not (is_constant or is_future or isinstance(statement, (ast.Global, ast.Nonlocal)))


def blocks(module: ast.Module) -> Iterator[list[ast.stmt]]:
    for node in list(ast.walk(module)):
        for field in ("body", "orelse", "finalbody"):
            if isinstance(block := getattr(node, field, None), list):
                yield block


def instrumented(source: Path, first: int) -> tuple[ast.Module, list[int]]:
    """With the line of each statement. Their bytes follow each other from `first` on."""
    module, lines = ast.parse(source.read_bytes()), list[int]()
    for block in blocks(module):
        statements, block[:] = block[:], []
        for statement in statements:
            if is_counted(statement):
                block += ast.parse(f"__probe_hits__[{first + len(lines)}] = 1").body
                lines.append(statement.lineno)
            block.append(statement)
    return module, lines


def instrument(copy: Path, hits: Path) -> None:
    count = 0
    for source in sources():
        module, lines = instrumented(source, count)
        count += len(lines)
        shared = SHARED.format(hits=str(hits.resolve())) if source.parent == SOURCE else ""
        target = copy / source.relative_to(SOURCE)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(shared + ast.unparse(module), encoding="utf-8")
    hits.write_bytes(bytes(count))
    hits.chmod(0o666)


def report(hits: Path) -> None:
    """As an lcov tracefile."""
    marks, first = hits.read_bytes(), 0
    for source in sources():
        _, lines = instrumented(source, first)
        ran = {line for i, line in enumerate(lines) if marks[first + i]}
        first += len(lines)
        if lines:
            counts = (f"DA:{line},{int(line in ran)}" for line in sorted(set(lines)))
            print(f"SF:{source.resolve()}", *counts, "end_of_record", sep="\n")


if __name__ == "__main__":
    if sys.argv[1] == "instrument":
        instrument(Path(sys.argv[2]), Path(sys.argv[3]))
    else:
        report(Path(sys.argv[2]))
