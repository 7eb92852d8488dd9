"""The options that a program offers, as its own parser, its config files and its environment show them.

No text that an option holds is written down, since it may be a secret.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ..boot.imports import when_imported
from ..boot.ownership import is_library
from ..core.frames import is_users, locals_of, running_frames
from .sightings import Sightings
from .source_hints import SourceHints

LAUNCHERS = ("torch.distributed.", "accelerate.commands.", "deepspeed.launcher.", "hydra._internal.")
LARGEST_CONFIG = 1 << 18
MOST_CONFIGS = 8
MOST_KEYS = 2000
SCALARS = (str, int, float, bool, type(None))


def leaves_of(table: object, prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in table.items() if isinstance(table, Mapping) else ():
        if isinstance(value, Mapping):
            yield from leaves_of(value, f"{prefix}{key}.")
        elif isinstance(value, SCALARS):
            yield f"{prefix}{key}", value


def read_config(path: str) -> object:
    """With the library that the script has imported for it."""
    with open(path, encoding="utf-8-sig") as file:
        text = file.read()
    if path.endswith(".json"):
        return json.loads(text)
    if path.endswith(".toml"):
        return next(sys.modules[name] for name in ("tomllib", "tomli", "toml") if name in sys.modules).loads(
            text
        )
    yaml = sys.modules["yaml"]
    loader: Any = type("Loader", (yaml.SafeLoader,), {})
    loader.add_multi_constructor("", lambda *_: None)  # a tag of the script's own is not run
    return yaml.load(text, loader)


def after_call(owner: object, name: str, action: Callable[..., None]) -> None:
    """The action gets the call's result, and then its arguments."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def call(*args: object, **kwargs: object) -> object:
        result = original(*args, **kwargs)
        with contextlib.suppress(Exception):  # the script must go on
            action(result, *args, **kwargs)
        return result

    is_static = isinstance(vars(owner).get(name), staticmethod)
    setattr(owner, name, staticmethod(call) if is_static else call)


class Options:
    def __init__(self, sightings: Sightings) -> None:
        self.sightings = sightings
        self.found: dict[tuple[str, str, object], dict[str, object]] = {}
        self.configs: list[str] = []
        self.loaded: list[object] = []  # by OmegaConf
        self.takes_dotlist = False

    def add(self, source: str, name: str, value: object, **fields: object) -> None:
        if len(self.found) < MOST_KEYS:
            shown = value if type(value) in (int, float, bool) else None
            option = {"source": source, "name": name, "value": shown, **fields}
            self.found[source, name, fields.get("file") or fields.get("is_switch")] = option

    def parsed_by_argparse(self, result: tuple[Any, ...], parser: Any, *_: object, **__: object) -> None:  # noqa: ANN401
        callers = [str(getattr(each.f_globals.get("__spec__"), "name", "")) for each in running_frames()]
        if any(each.startswith(LAUNCHERS) for each in callers[-8:]):
            return
        commands = [each.choices for each in parser._actions if each.nargs == "A..."]
        # A parser's own flags must come before the subcommand.
        chosen = next((word for word in sys.argv[1:] if commands and word in commands[0]), "")
        for name in commands[0] if chosen else ():
            self.add("subcommand", name, None, before=chosen)
        # And before the words that nargs=REMAINDER takes.
        rests = [getattr(result[0], each.dest, None) for each in parser._actions if each.nargs == "..."]
        chosen = chosen or next((each[0] for each in rests if each), "")
        for action in parser._actions:
            flags = [each for each in action.option_strings if not each.startswith(("--no-", "--no_"))]
            value = getattr(result[0], action.dest, None)
            # With nargs="?" it is a switch too, and its default says nothing of the values that it takes.
            for is_switch in {0: [True], "?": [False, True]}.get(action.nargs, [False]) if flags else []:
                self.add(
                    "flag",
                    next((each for each in flags if each.startswith("--")), flags[0]),
                    None if action.nargs == "?" and value is False else value,
                    is_switch=is_switch,
                    help=f"{action.dest} {action.help}",
                    choices=[each for each in action.choices or () if isinstance(each, str)],
                    before=chosen,
                )

    def parsed_by_click(self, _: object, command: Any, context: Any, *__: object) -> None:  # noqa: ANN401
        commands = getattr(command, "commands", {})
        chosen = next((word for word in sys.argv[1:] if word in commands), "")
        for name in commands if chosen else ():
            self.add("subcommand", name, None, before=chosen)
        for each in command.params:
            if each.opts[0].startswith("-"):
                self.add(
                    "flag",
                    max(each.opts, key=len),
                    context.params.get(each.name),
                    is_switch=bool(getattr(each, "is_flag", False)),
                    help=str(getattr(each, "help", None) or ""),
                    choices=[str(choice) for choice in getattr(each.type, "choices", ())],
                    before=chosen,
                )

    def parsed_by_absl(self, _: object, flags: Any, *__: object, **___: object) -> None:  # noqa: ANN401
        for name in flags:
            flag = flags[name]
            self.add("flag", "--" + name, flag.value, is_switch=bool(flag.boolean), help=str(flag.help))

    def add_omegaconf(self, source: str, config: object) -> None:
        for key, value in leaves_of(sys.modules["omegaconf"].OmegaConf.to_container(config, resolve=False)):
            if not key.startswith("hydra."):
                self.add(source, key, value)

    def read_variable(self, name: object) -> None:
        frame: Any = sys._getframe(2)
        while frame.f_code.co_filename.endswith(("os.py", "os>", "_collections_abc.py", "_collections_abc>")):
            frame = frame.f_back
        if isinstance(name, str) and not is_library(frame.f_code.co_filename):
            text = os.environb.get(os.fsencode(name), b"")
            self.add("environment", name, int(text) if text.isdigit() and len(text) < 10 else None)

    def config_was_read(self, path: str) -> None:
        is_config = path.endswith((".json", ".yaml", ".yml", ".toml"))
        if is_config and len(self.configs) < MOST_CONFIGS and os.path.getsize(path) <= LARGEST_CONFIG:
            self.configs.append(path)

    def watch_omegaconf(self) -> None:
        library = sys.modules["omegaconf"].OmegaConf

        def take_dotlist(*_: object, **__: object) -> None:
            self.takes_dotlist = True

        after_call(library, "from_dotlist", take_dotlist)
        for name in ("load", "structured", "merge"):
            after_call(library, name, lambda config, *_, **__: self.loaded.append(config))

    def watch_environment(self) -> None:
        kind: Any = type(os.environ)
        look_up = kind.__getitem__

        def noted(variables: object, name: object) -> object:
            if not self.sightings.is_training and variables is os.environ:
                with contextlib.suppress(Exception):  # the script must go on
                    self.read_variable(name)
            return look_up(variables, name)

        kind.__getitem__ = noted

    def watch(self) -> None:
        def hook(module: str, owner: str, method: str, action: Callable[..., None]) -> None:
            with contextlib.suppress(AttributeError):  # another release, or the user's own module
                after_call(getattr(sys.modules[module], owner), method, action)

        def composed(config: object, *_: object, **__: object) -> None:
            self.add_omegaconf("hydra", config)

        hooks: list[tuple[str, str, str, Callable[..., None]]] = [
            ("argparse", "ArgumentParser", "_parse_known_args", self.parsed_by_argparse),
            ("click.core", "Command", "parse_args", self.parsed_by_click),
            ("typer._click.core", "Command", "parse_args", self.parsed_by_click),
            ("absl.flags", "FlagValues", "__call__", self.parsed_by_absl),
            ("hydra._internal.hydra", "Hydra", "compose_config", composed),
        ]
        for each in hooks:
            when_imported(each[0], functools.partial(hook, *each))
        when_imported("omegaconf", self.watch_omegaconf)
        self.watch_environment()

    def add_variables(self) -> None:
        """With no parser, a script may set its own variables from `--name=value`, as Fire does too."""
        for frame in running_frames():
            variables = locals_of(frame) if is_users(frame.f_code.co_filename) else {}
            for name, value in variables.items():
                if type(value) in SCALARS and not name.startswith("_"):
                    self.add("variable", name, value)

    def report(self) -> None:
        hints = SourceHints()
        sources = {source for source, _, _ in self.found}
        for config in self.loaded if self.takes_dotlist and "hydra" not in sources else ():
            self.add_omegaconf("dotlist", config)
        sources = {source for source, _, _ in self.found}
        if not sources & {"flag", "hydra", "dotlist"}:
            self.add_variables()
        names = {name.rpartition(".")[2].strip("-").replace("-", "_") for _, name, _ in self.found}
        for key in sorted(hints.keys - names):
            for source in sources & {"hydra", "dotlist"}:
                self.add(source, key, None, is_guess=True)
        for path in self.configs:
            with contextlib.suppress(Exception):  # it is data, or no config that can be read
                leaves = dict(leaves_of(read_config(path)))
                for key in sorted(hints.keys - {each.rpartition(".")[2] for each in leaves}):
                    self.add("config", key, None, file=path, is_guess=True)
                for key, value in leaves.items():
                    self.add("config", key, value, file=path)
        for (_, name, _), option in self.found.items():
            words = hints.literals.get(name.rpartition(".")[2].strip("-").replace("-", "_"), set())
            choices: Any = option.get("choices") or sorted(words)
            self.sightings.write("option", **{**option, "choices": choices})
