"""Acting when a module is imported, and finding the file of a module."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType


class Watcher:
    """A finder that lets the others find one module, and acts after its code has run."""

    def __init__(self, name: str, action: Callable[[], None]) -> None:
        self.name, self.action = name, action

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self.name:
            return None
        others = (each for each in sys.meta_path if not isinstance(each, Watcher))
        specs = (each.find_spec(name, path, target) for each in others if hasattr(each, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_act(module: ModuleType) -> None:
            execute(module)
            for each in [*sys.meta_path][::-1] if module.__name__ == name else []:
                if isinstance(each, Watcher) and each.name == name:
                    sys.meta_path.remove(each)
                    each.action()

        spec.loader.exec_module = execute_and_act  # type: ignore[method-assign]
        return spec


def when_imported(name: str, action: Callable[[], None]) -> None:
    if name in sys.modules:
        action()
    else:
        sys.meta_path.insert(0, Watcher(name, action))


def file_of(module: object) -> str:
    """Empty if it has none. It does not wake a lazy module."""
    names = object.__getattribute__(module, "__dict__") if type(module) is ModuleType else {}
    # Python deletes the script's `__file__` when its last line has run.
    loader = names.get("__loader__")
    file = names.get("__file__", loader.path if type(loader) is SourceFileLoader else "")
    return file if isinstance(file, str) else ""


PROBE = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + "/"


def is_ours(file: str) -> bool:
    return file.startswith(PROBE)


def is_bytecode(path: str) -> bool:
    """Or a file or a folder that is made on the way to it."""
    return "/__pycache__" in path or path.startswith(f"{sys.pycache_prefix}/")
