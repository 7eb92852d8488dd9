"""The places in a script's variables that training has been seen to update, and their components."""

from __future__ import annotations

import ast
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from types import FrameType

from ...core.lines import tree_of
from ...core.output import Table
from ...core.scopes import loop_variables
from .arrays import digest, is_float, was_donated
from .components import component_by_holders
from .pytrees import Address, Node, arrays_of

UNITS = ("weights", "buffers", "optimizer", "schedule", "ema")


@dataclass(frozen=True)
class Place:
    component: str
    path: str  # in the census
    kept: int  # so many of the holders on that path are changed in place, and the others are made anew

    @property
    def variable(self) -> str:
        return "/".join(self.path.split("/")[:2])


def table_of(labelled: Iterable[tuple[Node, str]]) -> Table:
    """A key has no scope, so of two variables with one name the later one counts."""
    table: Table = {}
    for node, component in labelled:
        if not was_donated(node.value):
            table.setdefault(component, {})["/".join(node.names())] = digest(node.value)
    return table


def has_a_loop(frame: FrameType) -> bool:
    tree, name = tree_of(frame.f_code.co_filename), frame.f_code.co_name
    functions = (each for each in ast.walk(tree) if isinstance(each, ast.FunctionDef) and each.name == name)
    return any(isinstance(node, (ast.For, ast.While)) for each in functions for node in ast.walk(each))


class Layout:
    def __init__(self) -> None:
        self.places: dict[Address, Place] = {}
        self.frames: list[FrameType] = []  # of the last update; they keep their variables once they return
        self.idle: dict[Address, object] = {}  # what the other labelled places held then

    def add(self, node: Node, component: str, earlier: Node | None) -> None:
        if node.address not in self.places:
            pairs = zip(node.links(), earlier.links() if earlier is not None else [])
            kept = [own.value is other.value for (own, _), (other, _) in pairs]
            self.places[node.address] = Place(component, node.path(), [*kept, False].index(False))

    def note_update(
        self,
        frames: list[FrameType],
        live: list[tuple[Node, str]],
        before: dict[Address, Node],
        nodes: dict[Address, Node],
    ) -> None:
        self.frames = frames
        for node, component in live:
            self.add(node, component, before.get(node.address))
        others = (node for address, node in nodes.items() if address not in self.places)
        self.idle = {
            each.address: weakref.ref(each.value) for each in others if component_by_holders(each) in UNITS
        }

    def note_later_changes(self, nodes: dict[Address, Node]) -> None:
        """A line after the update may assign the optimizer's state or an EMA. A mere alias is left out."""
        passing = loop_variables(self.frames)
        known = {
            id(nodes[a].value) for a, p in self.places.items() if a in nodes and p.variable not in passing
        }
        for address, earlier in self.idle.items():
            node = nodes.get(address)
            if node is not None and node.value is not earlier() and id(node.value) not in known:  # type: ignore[operator]
                self.add(node, component_by_holders(node), None)

    def table(self, nodes: dict[Address, Node]) -> Table:
        return table_of((n, self.places[a].component) for a, n in nodes.items() if a in self.places)

    @staticmethod
    def guess(frames: list[FrameType]) -> Table:
        """No step has shown what an array is for, so one with no label is listed as whatever it might be."""
        # The variables of a function that only builds the first state may have the names of the real ones.
        functions = [each for each in frames if each.f_code.co_name != "<module>"]
        nodes = arrays_of([each for each in functions if has_a_loop(each)] or functions[:1]).values()
        labelled = ((node, component_by_holders(node)) for node in nodes)
        return table_of(
            (node, each)
            for node, component in labelled
            for each in ([component] if component else UNITS[:3] if is_float(node.value) else [])
        )
