"""Observes an unmodified Python script, and writes its trace and its census: docs/architecture.md.

Every Python process of a run imports this, so nothing heavy is loaded until the script trains or saves.
"""

import os
import sys

from .boot import ending, environment, seeds
from .boot.file_events import watch_files
from .boot.imports import when_imported
from .boot.s3_guard import guard_buckets

OUTSIDE_THE_LAYER = (
    b"ckptcheck: this process was started outside the run's private layer, and was ended before it could "
    b"change your real files; run ckptcheck on the same machine, or write a trainer file that passes {out}\n"
)


def install_hooks(adapter: str) -> None:
    try:
        __import__(f"{__name__}.adapters.{adapter}.hooks", fromlist=["install"]).install()
    except Exception as error:  # the script's own import must not fail
        print(f"ckptcheck: the probe cannot attach to this release of {adapter}: {error!r}", file=sys.stderr)


def begin_run() -> None:
    """The script is about to start, in a fresh process or in a fork."""
    seeds.note_all()
    environment.note_inherited()
    folder = os.environ["CKPTCHECK_PROBE"]
    if not folder:  # this is a fork server
        return
    if "CKPTCHECK_EDITS" in os.environ:
        from .boot.config_edits import edit_configs

        edit_configs(os.environ.pop("CKPTCHECK_EDITS"))
    if "CKPTCHECK_SEED" in os.environ:
        from .boot.injected_seed import inject_seed

        inject_seed(int(os.environ["CKPTCHECK_SEED"]))
    if "CKPTCHECK_DISCOVERY" in os.environ:
        from .discovery import begin_discovery

        begin_discovery(folder)
    if "CKPTCHECK_EXPERIMENT" in os.environ:
        from .core.observer import observer

        observer()
    if "CKPTCHECK_STEP_LINE" in os.environ:
        from .core.step_line import StepLine

        StepLine(os.environ["CKPTCHECK_STEP_LINE"])


def fetch_variables(folder: str) -> None:
    """Those of the harness that a launcher has not passed on to this machine."""
    try:
        with open(os.path.join(folder, "variables"), "rb") as file:
            entries = [entry.partition(b"=") for entry in file.read().split(b"\0") if entry]
    except OSError:
        return
    os.environb.update({name: value for name, _, value in entries})


def require_layer() -> None:
    """A process that a daemon has started for the run, perhaps on another machine, sees the real files."""
    try:
        with open("/proc/self/status", "rb") as file:
            if b"NoNewPrivs:\t0\n" not in file:  # both means of isolation set it
                return
    except OSError:
        return
    os.write(2, OUTSIDE_THE_LAYER)
    os._exit(1)


def attach() -> None:
    if "CKPTCHECK_PROBE" not in os.environ:
        return
    if os.environ["CKPTCHECK_PROBE"] and "CKPTCHECK_OUT" not in os.environ:
        fetch_variables(os.environ["CKPTCHECK_PROBE"])
    if "CKPTCHECK_IN_PLACE" in os.environ or "CKPTCHECK_EDITS" in os.environ:
        require_layer()
    if "CKPTCHECK_FORK_FROM" in os.environ:
        from .forkserver.client import hand_over

        hand_over(os.environ["CKPTCHECK_FORK_FROM"])
    if "CKPTCHECK_IMPORTS" in os.environ:
        from .forkserver.preload import ImportList

        ending.last_actions.append(ImportList(os.environ["CKPTCHECK_IMPORTS"]).write)
    if "CKPTCHECK_FAST_CLOCK" in os.environ:
        from .boot.clock import hasten_clocks

        hasten_clocks()
    watch_files()
    guard_buckets()
    ending.finish_at_exit()
    seeds.watch_imports()
    when_imported("torch", lambda: install_hooks("pytorch"))
    when_imported("jax", lambda: install_hooks("jax"))
    when_imported("keras", lambda: install_hooks("keras"))
    begin_run()
