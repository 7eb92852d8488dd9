"""What an experiment is told by the run that it changes: docs/verdicts.md."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from .adapter import Adapter, Shown
from .lines import Line, Lines
from .output import Table
from .thresholds import Looks


@dataclass
class Run:
    """What experiments see of the run, and where they leave their notes."""

    lines: Lines
    adapters: Callable[[], list[Adapter]]
    end: Callable[[], None]
    rank: Callable[[], int]
    total: int
    updates: int = 0  # since the first run of the chain began
    pending: int = 0  # backward passes since the last update
    steps_begun: Counter[Line] = field(default_factory=Counter)  # at each step line, in this process
    has_read: bool = False  # a file in the output folder
    looks: Looks = field(default_factory=list)
    at_cuts: dict[str, dict[str, Shown]] = field(default_factory=dict)  # by the name of the look
    notes: Table = field(default_factory=dict)


class Experiment:
    def __init__(self, run: Run) -> None:
        self.run = run

    def on_pass(self) -> None:
        """A forward pass with gradients is about to begin."""

    def on_backward(self) -> None:
        """A backward pass is about to begin. `pending` counts it."""

    def on_update(self) -> None:
        """An update has been made. `updates` counts it."""

    def on_undo(self) -> None:
        """The updates so far were a warm-up, and `updates` no longer counts them."""

    def on_iterator(self) -> None:
        """A training loader is about to begin an epoch."""

    def on_loader(self) -> None:
        """A training loader is about to start an epoch or fetch a batch."""

    def on_batch(self, batch: object) -> object:
        """Returns the batch that the script gets."""
        return batch

    def finish(self) -> None:
        """The process is about to end."""
