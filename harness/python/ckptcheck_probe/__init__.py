"""Observes an unmodified PyTorch script and writes its trace: docs/probe.md.

Every Python process of a run imports this, so nothing heavy is loaded until the script imports torch.
"""

import atexit
import os
import sys

from .file_events import watch_files
from .imports import when_imported


def install_hooks() -> None:
    try:
        from . import hooks

        hooks.install()
    except Exception as error:  # the script's own import of torch must not fail
        print(f"ckptcheck: the probe cannot attach to this PyTorch: {error!r}", file=sys.stderr)


def attach() -> None:
    if "CKPTCHECK_PROBE" not in os.environ:
        return
    if "CKPTCHECK_FORK_FROM" in os.environ:
        from .fork_client import hand_over

        hand_over(os.environ["CKPTCHECK_FORK_FROM"])
    if "CKPTCHECK_IMPORTS" in os.environ:
        from .preload import ImportList

        atexit.register(ImportList(os.environ["CKPTCHECK_IMPORTS"]).write)
    if "CKPTCHECK_FAST_CLOCK" in os.environ:
        from .clock import hasten_clocks

        hasten_clocks()
    watch_files()
    when_imported("torch", install_hooks)
