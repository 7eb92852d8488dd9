"""Telling the user's code from a library's. A trainer that pip has installed is still the user's."""

from __future__ import annotations

import functools
import os
import re
import sys
from importlib.machinery import PathFinder

from .imports import PROBE, file_of

STANDARD_LIBRARY = os.path.dirname(os.__file__) + "/"
PYTHONPATH = os.environ.get("PYTHONPATH", "").split(":")
try:
    START = os.getcwd()
except OSError:  # it has been removed
    START = "/"
# The probe knows these, so they stay libraries even where a command starts in one.
FRAMEWORKS = frozenset(
    "accelerate deepspeed flax jax keras lightning lightning_fabric numpy optax orbax peft pytorch_lightning "
    "tensorflow torch transformers".split()
)
INSTALLED = re.compile(r".*/(?:site|dist)-packages/([^/.]*)")
FRAMEWORKS_RECORD = re.compile(r"(torch|jax|numpy)-.*\.dist-info")


def names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


@functools.cache
def target_folders() -> tuple[str, ...]:
    """Those on PYTHONPATH that `pip install --target` has put a framework into, but not the project's."""
    folders = {os.path.normpath(os.path.join(START, each)) for each in PYTHONPATH} - {START}
    return tuple(each + "/" for each in folders if any(map(FRAMEWORKS_RECORD.fullmatch, names_in(each))))


@functools.lru_cache(maxsize=16384)
def package_of(file: str) -> str | None:
    """None if it is not installed. A framework's source counts too, unless it lies in the project."""
    if found := INSTALLED.match(file):
        return found[1]
    for folder in filter(file.startswith, target_folders()):
        return file.removeprefix(folder).partition("/")[0].partition(".")[0]
    for name in FRAMEWORKS.intersection(file.split("/")):
        module = sys.modules.get(name)  # which may be a lazy one
        folders = (
            object.__getattribute__(module, "__dict__").get("__path__", ()) if module is not None else ()
        )
        projects = (START, os.path.dirname(file_of(sys.modules.get("__main__"))))
        if any(file.startswith(each + "/") and os.path.dirname(each) not in projects for each in folders):
            return name
    return None


def is_pythons(file: str) -> bool:
    return package_of(file) is None and file.startswith((STANDARD_LIBRARY, "<frozen"))


def is_installed(file: str) -> bool:
    """Whether a file lies with Python, with an installed package or with the probe."""
    return package_of(file) is not None or is_pythons(file) or file.startswith(PROBE)


def only_import_of(script: str) -> str | None:
    """Of a script with no loop, such as a console script. Python's own modules do not count."""
    try:
        import ast
        import warnings

        with open(script, "rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python has given the script's warnings already
            nodes = list(ast.walk(ast.parse(file.read())))
    except Exception:  # this may run inside any call of the script's
        return None
    if any(isinstance(node, (ast.For, ast.While)) for node in nodes):
        return None
    modules = [each.name for node in nodes if isinstance(node, ast.Import) for each in node.names]
    modules += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
    names = {each.partition(".")[0] for each in modules} - set(sys.builtin_module_names)
    others = [
        name for name in names if not is_pythons(getattr(PathFinder.find_spec(name), "origin", "") or "")
    ]
    return others[0] if len(others) == 1 else None


@functools.cache
def package_started_by(script: str) -> str | None:
    package = package_of(script) or only_import_of(script)
    return package if package not in FRAMEWORKS else None


def is_library(file: str) -> bool:
    """Whether a file is installed, and not as a part of the package that the command starts."""
    if (package := package_of(file)) is None:
        return is_installed(file)
    return package != package_started_by(file_of(sys.modules.get("__main__")))
