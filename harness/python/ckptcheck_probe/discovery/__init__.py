"""Watches a command for `ckptcheck check`, and writes down what it does: docs/architecture.md."""

from __future__ import annotations

from ..boot import ending
from .sightings import Sightings

current: Sightings | None = None  # only in a run that is being discovered


def begin_discovery(folder: str) -> None:
    from .files import watch_all_files
    from .options import Options

    global current
    current = Sightings(folder)
    options = Options(current)
    options.watch()
    watch_all_files(current, options.config_was_read)
    current.before_training.append(options.report)
    ending.census_actions.insert(0, current.training_begins)
