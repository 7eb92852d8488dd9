"""The environment variables that a run has set for itself."""

from __future__ import annotations

import os

inherited: dict[str, str] = {}


def note_inherited() -> None:
    inherited.clear()
    inherited.update(os.environ)


def assigned() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if inherited.get(name) != value}
