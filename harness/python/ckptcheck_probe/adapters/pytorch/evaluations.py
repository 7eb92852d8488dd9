"""The forward passes without gradients between two updates, and the RNGs that they drew from."""

from __future__ import annotations

import os
from collections import Counter

from ...core.frames import call_site
from ...core.output import Table


class Evaluations:
    def __init__(self) -> None:
        self.passes: Counter[str] = Counter()
        self.drew: set[str] = set()
        self.watched = 0  # passes and epochs around which the RNGs were read

    def count(self) -> None:
        """By the lines of the user's code that led to the pass, from the innermost."""
        self.passes[" < ".join(f"{os.path.basename(file)}:{line}" for file, line in call_site()[::-1])] += 1

    def note_draws(self, before: dict[str, str], after: dict[str, str]) -> None:
        self.drew.update(name for name, state in after.items() if before.get(name, state) != state)

    def take(self) -> Table | None:
        event = {"passes": dict(self.passes), "drew": sorted(self.drew)} if self.passes else None
        self.passes, self.drew, self.watched = Counter(), set(), 0
        return event
