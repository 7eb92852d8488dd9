"""Optimizers that fit something else on the side, such as a linear probe, and whose updates are no steps."""

from __future__ import annotations

import itertools
import linecache
import weakref

import torch

from ...core.frames import call_site
from ...core.output import Table
from .registry import parameters_of


def lines_that_led_here() -> list[str]:
    """The text of the user's lines, from the outermost. An edit elsewhere would move their numbers."""
    return [linecache.getline(file, line).strip() for file, line in call_site()]


class SideOptimizers:
    def __init__(self, declared: list[str], discovers: bool) -> None:
        self.declared, self.discovers = {line.strip() for line in declared}, discovers
        self.own: weakref.WeakSet[torch.optim.Optimizer] = weakref.WeakSet()
        self.origins: weakref.WeakKeyDictionary[torch.optim.Optimizer, Table] = weakref.WeakKeyDictionary()
        self.numbers = itertools.count()
        self.fitted: set[int] = set()  # the ids of their parameters, until the training goes on

    def __contains__(self, optimizer: object) -> bool:
        return bool(self.declared) and getattr(optimizer, "_optimizer", optimizer) in self.own

    def note_made(
        self, optimizer: torch.optim.Optimizer, others: list[torch.optim.Optimizer], updates: int
    ) -> None:
        if not (self.declared or self.discovers) or optimizer in others:
            return
        lines, own = lines_that_led_here(), set(map(id, parameters_of(optimizer)))
        trained = [set(map(id, parameters_of(each))) for each in others]
        is_apart = all(map(own.isdisjoint, trained))
        if is_apart and not self.declared.isdisjoint(lines):
            self.own.add(optimizer)
            self.fitted.update(own)
        elif self.discovers:
            self.origins[optimizer] = {
                "number": next(self.numbers),
                "lines": lines,
                "is_apart": is_apart and updates > 0,
                "leaves_others": updates > 0 and any(map(own.isdisjoint, trained)),
            }

    def owns_backward(self, loss: object) -> bool:
        """Whether the pass that is about to begin is for one of them."""
        if not self.fitted or not isinstance(loss, torch.Tensor):
            return False
        nodes, seen = [loss.grad_fn], set()
        while nodes:
            if (node := nodes.pop()) is None or node in seen:
                continue
            if id(getattr(node, "variable", None)) in self.fitted:
                return True
            seen.add(node)
            nodes += (each for each, _ in node.next_functions)
        self.fitted.clear()
        return False

    def origin_of(self, optimizers: list[torch.optim.Optimizer]) -> Table | None:
        """For discovery, which looks for such optimizers."""
        return self.origins.get(optimizers[0]) if self.discovers and optimizers else None
