"""The folder through which the harness and the probe talk: settings come in, and the trace goes out."""

from __future__ import annotations

import json
import os
import sys
import traceback
import uuid
from dataclasses import dataclass, field
from typing import Any

Table = dict[str, Any]

LIBRARIES: tuple[str, ...] = ("torch", "transformers", "lightning", "pytorch_lightning", "accelerate", "peft")
LIBRARIES += ("deepspeed", "jax", "flax", "optax", "orbax.checkpoint", "keras")
FRAMEWORKS = (
    ("lightning", ("lightning.pytorch.", "pytorch_lightning.")),
    ("trainer", ("transformers.trainer",)),
    ("accelerate", ("accelerate.",)),
)
RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")


@dataclass
class Settings:
    folder: str
    resumes: bool = False  # the run is given what another has left
    gather: bool = False  # show shards as parts, which the harness adds up to whole tensors
    hashes_as_files: bool = False  # with the hash that the harness gives a file's tensors, for a pin
    pause_from: int | None = None  # wait for the harness between updates; show all state from this one on
    runs_free: bool = False  # do not wait before that one
    end_after: int | None = None  # so many updates, a script that would go on is ended
    ends_on_request: bool = False  # or it is ended once the harness has made the file `end`
    warm_up_sites: list[str] = field(default_factory=list)  # their updates count for none of those
    side_optimizers: list[str] = field(default_factory=list)  # the lines of code that make them
    stage_optimizers: list[str] = field(default_factory=list)  # those that make a new stage's first
    attributes: list[Table] = field(default_factory=list)
    census: Table | None = None  # `total`, and the `steps_before` and `updates_before` this run
    looks_at_start: bool = False  # the census keeps its look at the first update, for a pin or an upgrade
    nudges_weights: bool = False  # by their last bit, to show how far rounding can move this training
    signal: Table | None = None  # its `phase`, the updates that it comes `after`, `twice` and `lost_rank`
    # Only experiments have these.
    experiments: list[Table] = field(default_factory=list)
    boundary: list[tuple[str, str, int]] | None = None  # each file, function and line that end a step
    brief_after: int | None = None  # so many updates, the trace has only the losses and the weights
    finds_thresholds: bool = False
    compile_cache: str = ""  # a folder that they share


def read_settings() -> Settings:
    folder = os.environ["CKPTCHECK_PROBE"]
    with open(os.path.join(folder, "settings.json"), encoding="utf-8") as file:
        return Settings(folder, **json.load(file))


def rank_from_launcher() -> int | None:
    ranks = (os.environ.get(name, "") for name in RANK_VARIABLES)
    return next((int(rank) for rank in ranks if rank.isdigit()), None)


def place_in_world() -> Table:
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return {"rank": distributed.get_rank(), "ranks": distributed.get_world_size()}
    world = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    if world is not None and world.num_processes > 1:
        return {"rank": world.process_id, "ranks": world.num_processes}
    return {"rank": rank_from_launcher() or 0}


def library_versions() -> Table:
    return {
        name: str(getattr(sys.modules[name], "__version__", "")) for name in LIBRARIES if name in sys.modules
    }


def running_framework() -> str:
    """Whose loop this is. That a library is imported says little, since they import each other."""
    callers = [str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(sys._getframe())]
    running = (name for name, package in FRAMEWORKS if any(each.startswith(package) for each in callers))
    return next(running, "pytorch")


class Output:
    """Holds events back until it is opened, since most processes of a run never train."""

    def __init__(self, folder: str) -> None:
        self.path = os.path.join(folder, uuid.uuid4().hex + ".jsonl")
        self.place = place_in_world()
        self.held: list[Table] | None = []

    def write(self, event: str, **fields: object) -> None:
        line = {"event": event, **fields}
        if self.held is not None:
            self.held.append(line)
            return
        # A lone surrogate, as in a name taken from a file, is not valid JSON.
        with open(self.path, "a", encoding="utf-8", errors="replace") as file:
            file.write(json.dumps(line, ensure_ascii=False) + "\n")

    def update_place(self) -> None:
        """The process group may not exist yet, or any more."""
        if "ranks" not in self.place:
            self.place = place_in_world()

    def open(self, framework: str = "", **header: object) -> None:
        if self.held is None:
            return
        held, self.held = self.held, None
        self.update_place()
        probe = {"versions": library_versions(), "framework": framework or running_framework()}
        self.write("header", format="ckptcheck-trace", version=1, probe=probe, **self.place, **header)
        for line in held:
            self.write(**line)
