"""Telling the updates that only warm up or allocate from those that train.

They come first, from other lines than the training's. Afterwards the weights are as they were before them,
or a resume has loaded others. If those lines update again later, as the inner loop of meta-learning does,
they did train.
"""

from __future__ import annotations

import os

from ...core.frames import call_site
from ...core.output import Table

MOST_UPDATES = 32


def site_of_update() -> str:
    return " ".join(f"{os.path.basename(file)}:{line}" for file, line in call_site())


class WarmUp:
    def __init__(self, expected: list[str]) -> None:
        self.expected = set(expected)  # the sites that another run of the script has warmed up from
        self.sites: set[str] = set()
        self.undone: set[str] = set()
        self.count = 0  # of the updates that were undone
        self.was_loaded = False  # the optimizer's state, since the last update
        self.is_settled = False

    def may_be_undone(self, updates: int) -> bool:
        return 0 < updates <= MOST_UPDATES and not self.is_settled and not self.count

    def is_under_way(self, updates: int) -> bool:
        """A run that was ended now would not have begun its training."""
        return self.may_be_undone(updates) and self.sites <= self.expected

    def may_have_loaded(self, updates: int) -> bool:
        return self.was_loaded or self.is_under_way(updates)

    def has_ended(self, updates: int, before: Table, after_update: Table, now: Table) -> bool:
        """These are the hashes of the weights that the last update changed, at three moments."""
        moved = any(now.get(name) != each for name, each in after_update.items())
        is_back = all(now.get(name) == before.get(name) for name in after_update)
        return moved and (is_back or self.may_have_loaded(updates))

    def is_new_site(self) -> bool:
        return site_of_update() not in self.sites

    def undo(self, updates: int) -> None:
        self.undone, self.count = set(self.sites), updates

    def note_update(self, updates: int) -> bool:
        """True if it shows that the undone updates did train."""
        self.was_loaded = False
        if updates > 2 * MOST_UPDATES or self.is_settled:
            return False
        self.sites.add(site := site_of_update())
        self.is_settled = site in self.undone
        return self.is_settled
