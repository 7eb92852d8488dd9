"""A save and a load of 1 GiB, against safetensors on the same tensors: checkpoint.py CHECKPOINT_BENCH."""

import os
import sys
import tempfile
from pathlib import Path

import safetensors
from safetensors.torch import load_file, save_file
from timing import google_benchmark, report, seconds_of

ROUNDS = 3
FILES = ["model.safetensors", "optimizer.safetensors"]


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


class Peer:
    """Holds the tensors of a checkpoint, and saves them beside it."""

    def __init__(self, checkpoint: Path) -> None:
        self.folder = checkpoint.parent
        self.live = {
            name: {key: tensor.clone() for key, tensor in load_file(checkpoint / name).items()}
            for name in FILES
        }

    def clear(self) -> None:
        for name in FILES:
            (self.folder / name).unlink(missing_ok=True)
        sync(self.folder)

    def save(self) -> None:
        for name, tensors in self.live.items():
            save_file(tensors, self.folder / name)
            sync(self.folder / name)

    def load(self) -> None:
        for name, tensors in self.live.items():
            for key, tensor in load_file(self.folder / name).items():
                tensors[key].copy_(tensor)


def compare(program: str, folder: Path) -> None:
    runs, saves, loads = [], [], []
    for _ in range(ROUNDS):
        runs += google_benchmark([program, folder])
        peer = Peer(folder / "checkpoint")
        for _ in range(3):
            peer.clear()
            saves.append(seconds_of(peer.save))
        loads += [seconds_of(peer.load) for _ in range(3)]
        peer.clear()
    for name, what, times in (("save", "plus fsync", saves), ("load", "unverified", loads)):
        ours = [run for run in runs if run["name"].startswith(name)]
        title = f"a {name} of 1 GiB, and safetensors {safetensors.__version__}'s, {what}"
        report(title, [run["real_time"] / 1000 for run in ours], times)
        print(f"  memory beyond the tensors: {max(run['extra_MiB'] for run in ours):.1f} MiB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        compare(sys.argv[1], Path(scratch))
