"""The libraries that a script imported in a fresh process, for a fork server to import in advance."""

from __future__ import annotations

import os
import sys

from ..boot.imports import when_imported
from ..boot.ownership import is_library


def program() -> list[str] | None:
    """The interpreter's words up to its script or module, if a fork can stand in for them."""
    words: list[str] = getattr(sys, "orig_argv", [])[1:]
    while words[:1] in (["-u"], ["-B"]):
        words = words[1:]
    if words[:1] == ["-m"]:
        return words[:2]
    return words[:1] if words and not words[0].startswith("-") else None


class ImportList:
    def __init__(self, path: str) -> None:
        self.path, self.program, self.pid = path, program(), os.getpid()
        self.folder, self.environment = os.getcwd(), dict(os.environ)
        self.preset: dict[str, str] = {}
        for library in ("jax", "keras"):
            when_imported(library, self.note_variables)

    def note_variables(self) -> None:
        """A script sets such variables as KERAS_BACKEND before the import that reads them."""
        changed = (item for item in os.environ.items() if self.environment.get(item[0]) != item[1])
        self.preset.update(item for item in changed if item[0].startswith(("JAX_", "KERAS_", "FLAX_")))

    def write(self) -> None:
        """The first process to end wins: a worker ends before its launcher."""
        import contextlib
        import json

        if self.program is None or self.pid != os.getpid() or not sys.modules.keys() & {"torch", "jax"}:
            return
        specs = [(name, vars(module).get("__spec__")) for name, module in list(sys.modules.items()) if module]
        names = [name for name, spec in specs if is_library(getattr(spec, "origin", None) or "")]
        ours = ("__main__", "ckptcheck_probe", "sitecustomize")
        record = {
            "executable": sys.executable,
            "program": self.program,
            "folder": self.folder,
            "environment": {**self.environment, **self.preset},
            "modules": [name for name in names if not name.startswith(ours) and name != self.program[-1]],
        }
        with contextlib.suppress(FileExistsError), open(self.path, "x", encoding="utf-8") as file:
            json.dump(record, file)
