"""Where the census starts: the script's globals, its running functions and its other modules."""

from __future__ import annotations

import sys
import types
from collections.abc import Iterable
from typing import Any, ClassVar

from ..boot.environment import assigned
from ..boot.imports import file_of
from ..boot.ownership import is_installed
from .adapter import Adapter
from .frames import is_users, locals_of, scopes_by_frame, users_modules
from .lines import names_made_in_loops
from .members import Members, owner_of, words_in_source
from .suspended import suspended_generators


class Globals:
    """Those of code that runs outside any imported module, as a plugin that was loaded by its path does."""

    known: ClassVar[dict[int, Globals]] = {}

    @classmethod
    def of(cls, names: dict[str, Any]) -> Globals:
        if id(names) not in cls.known:
            cls.known[id(names)] = cls()
            cls.known[id(names)].__dict__ = names
        return cls.known[id(names)]


def script_globals() -> dict[str, Any]:
    """In a process that multiprocessing has spawned, `__main__` has only an early copy of them."""
    main = sys.modules["__main__"]
    values = list(vars(main).values()) if main.__name__ == "__mp_main__" else []
    values += [member for each in values if type(each) is type for member in vars(each).values()]
    functions = (each for each in values if type(each) is types.FunctionType)
    return next((f.__globals__ for f in functions if f.__code__.co_filename == file_of(main)), vars(main))


def is_of_a_module(names: dict[str, Any]) -> bool:
    module = sys.modules.get(str(names.get("__name__")))
    return module is not None and file_of(module) == names.get("__file__", file_of(module))


def scopes_around(value: Any) -> Members:  # noqa: ANN401
    """What the code of one of the user's objects can reach, where none of the scopes leads there."""
    kind = type(value)
    if kind is types.FunctionType and is_users(value.__code__.co_filename):
        return {} if is_of_a_module(value.__globals__) else {"<globals>": Globals.of(value.__globals__)}
    if owner_of(kind) == "user" and "<locals>" in type.__getattribute__(kind, "__qualname__"):
        return {"<class>": kind}
    return {}


def is_a_plugin(module: types.ModuleType) -> bool:
    return is_users(file_of(module)) and not is_of_a_module(vars(module))


def own_environment() -> types.SimpleNamespace:
    """Libraries set variables for themselves too, so only the names in the user's code count."""
    return types.SimpleNamespace(**{k: v for k, v in assigned().items() if k in words_in_source()})


def scopes_of(frames: list[types.FrameType], adapters: Iterable[Adapter] = ()) -> dict[str, object]:
    main, *modules = users_modules()
    own = scopes_by_frame(frames)
    script = script_globals()
    scopes: dict[str, object] = {"": main if script is vars(main) else Globals.of(script)}
    for names in (each.f_globals for each in own if not is_of_a_module(each.f_globals)):
        scopes.setdefault(f"<{names.get('__name__')} globals>", Globals.of(names))
    scopes.update({name: frame for frame, name in own.items() if name})
    running = {}
    for frame in (each for each in frames if each not in own or is_installed(each.f_code.co_filename)):
        is_a_method = frame.f_code.co_varnames[:1] == ("self",)
        if is_a_method and not str(frame.f_globals.get("__name__")).startswith("torch."):
            owner = locals_of(frame).get("self")
            running[f"<{type(owner).__name__}>"] = owner
    running.update({f"<{name}()>": each for name, each in suspended_generators(frames).items()})
    kept = {f"<{name}>": each for adapter in adapters for name, each in adapter.scopes().items()}
    kept["<environment>"] = own_environment()
    return {**scopes, **{module.__name__: module for module in modules}, **kept, **running}


def loop_variables(frames: list[types.FrameType]) -> set[str]:
    """A resumed run lacks these until it has made a step, so they must not give an object its path."""
    return {
        f"{scope}/{name}"
        for frame, scope in scopes_by_frame(frames).items()
        for name in names_made_in_loops(frame.f_code.co_filename, frame.f_code.co_name)
    }
