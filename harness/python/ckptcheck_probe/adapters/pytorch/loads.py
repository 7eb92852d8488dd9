"""What the calls of load_state_dict matched, summed up as one load report."""

from __future__ import annotations

import re
import weakref
from collections.abc import Iterable
from dataclasses import dataclass

import torch

from ...core.output import Table


@dataclass
class Load:
    model: weakref.ref[torch.nn.Module]
    label: str
    loaded: list[str]
    missing: list[str]
    unexpected: list[str]
    places: dict[str, tuple[int, str]]  # for each key, the module that holds it and its name there
    aliases: dict[str, str]

    def filled(self) -> set[tuple[int, str]]:
        return {self.places[key] for key in self.loaded if key in self.places}


def keys_in_error(text: str) -> tuple[list[str], list[str]]:
    """A strict load reports its keys only in the message that it raises."""

    def listed(kind: str) -> list[str]:
        return re.findall('"([^"]*)"', "".join(re.findall(rf"{kind} key\(s\) in state_dict: (.*)", text)))

    return listed("Missing") + re.findall(r"size mismatch for (\S+): ", text), listed("Unexpected")


def describe_load(model: torch.nn.Module, keys: Iterable[object], outcome: object) -> Load | None:
    if isinstance(outcome, BaseException):
        missing, unexpected = keys_in_error(str(outcome))
        if not missing and not unexpected:
            return None
    else:
        missing, unexpected = (list(getattr(outcome, n, [])) for n in ("missing_keys", "unexpected_keys"))
    places, tensors = {}, {}
    for prefix, part in model.named_modules(remove_duplicate=False):
        for name, tensor in [*part._parameters.items(), *part._buffers.items()]:
            key = f"{prefix}.{name}" if prefix else name
            places[key], tensors[key] = (id(part), name), tensor
    refused = {*missing, *unexpected}
    loaded = [str(key) for key in keys if key not in refused]
    sources = {id(tensors[key]): key for key in loaded if tensors.get(key) is not None}
    aliases = {key: sources[id(tensors[key])] for key in missing if id(tensors.get(key)) in sources}
    missing = [key for key in missing if key not in aliases]
    return Load(weakref.ref(model), type(model).__name__, loaded, missing, unexpected, places, aliases)


class Loads:
    def __init__(self) -> None:
        self.loads: list[Load] = []

    def add(self, load: Load) -> None:
        """A later load replaces one whose tensors it fills again, or one that matched nothing."""
        filled = load.filled()

        def stands(earlier: Load) -> bool:
            before = earlier.filled()
            if not before:
                return not filled & set(earlier.places.values())
            return not (before & filled and before <= set(load.places.values()))

        self.loads = [*filter(stands, self.loads), load]

    def report(self) -> Table | None:
        if not self.loads:
            return None
        filled = set().union(*(load.filled() for load in self.loads))
        prefixes: dict[int, str] = {}
        lists: dict[str, dict[str, None]] = {"loaded": {}, "missing": {}, "unexpected": {}}
        aliases = {}
        for load in self.loads:
            label = f"{load.label}{len(prefixes) + 1}:" if prefixes else ""
            prefix = prefixes.setdefault(id(load.model), label)
            missing = [key for key in load.missing if load.places.get(key) not in filled]
            for name, keys in (
                ("loaded", load.loaded),
                ("missing", missing),
                ("unexpected", load.unexpected),
            ):
                lists[name].update(dict.fromkeys(prefix + key for key in keys))
            aliases.update({prefix + key: prefix + source for key, source in load.aliases.items()})
        targets = list({**lists["loaded"], **lists["missing"], **aliases})
        return {
            "target_keys": targets,
            **{name: list(keys) for name, keys in lists.items()},
            "aliases": aliases,
        }
