"""diff of two 1 GiB checkpoints of Orbax, Flax and Keras, against their own loaders: formats.py CKPTCHECK."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from timing import report, seconds_of

ROUNDS = 3
LAYERS, WIDTH = 16, 4096
FORMATS = {
    "orbax": "",
    "orbax_zarr3": "",
    "orbax_plain": "",
    "flax": ".msgpack",
    "keras": ".keras",
    "hdf5": ".weights.h5",
}


def write(kind: str, path: Path) -> Callable[[Path], object]:
    """Returns the library's loader, which finds its imports done and its model built."""
    import numpy as np

    rng = np.random.default_rng(0)
    tree = {f"layer_{i}": rng.standard_normal((WIDTH, WIDTH), np.float32) for i in range(LAYERS)}
    if kind == "flax":
        from flax import serialization

        path.write_bytes(serialization.msgpack_serialize(tree))
        return lambda file: serialization.msgpack_restore(file.read_bytes())
    if kind.startswith("orbax"):
        import orbax.checkpoint as ocp

        handler = ocp.PyTreeCheckpointHandler(
            use_ocdbt=kind != "orbax_plain", use_zarr3=kind == "orbax_zarr3"
        )
        checkpointer = ocp.Checkpointer(handler)
        checkpointer.save(path, tree)
        return lambda folder: checkpointer.restore(folder)

    import keras

    layers = [keras.layers.Dense(WIDTH, use_bias=False, kernel_initializer="zeros") for _ in tree]
    model = keras.Sequential([keras.Input([WIDTH]), *layers])
    model.set_weights(list(tree.values()))
    (model.save if kind == "keras" else model.save_weights)(path)
    return lambda file: model.load_weights(file)


def write_and_load(kind: str, first: Path, second: Path) -> None:
    """It has a process of its own, since a child inherits the peak memory."""
    load = write(kind, first)
    if first.is_dir():
        shutil.copytree(first, second)
    else:
        shutil.copy(first, second)
    print(*(seconds_of(lambda: load(first)) + seconds_of(lambda: load(second)) for _ in range(ROUNDS)))


def measure(kind: str, folder: str) -> None:
    paths = [os.path.join(folder, name + FORMATS[kind]) for name in "ab"]
    loading = subprocess.check_output([sys.executable, __file__, "--write", kind, *paths])
    peaks = []

    def run() -> None:
        with subprocess.Popen([sys.argv[1], "diff", *paths], stdout=subprocess.DEVNULL) as child:
            _, status, usage = os.wait4(child.pid, 0)
        if status != 0:
            sys.exit(f"diff found the two {kind} checkpoints unequal")
        peaks.append(usage.ru_maxrss / 1024)

    report(
        f"diff, and loading both: {kind}",
        [seconds_of(run) for _ in range(ROUNDS)],
        list(map(float, loading.split())),
    )
    print(f"  peak memory {max(peaks):.0f} MiB", flush=True)


if __name__ == "__main__":
    os.environ.update(JAX_PLATFORMS="cpu", KERAS_BACKEND="jax")
    if sys.argv[1] == "--write":
        write_and_load(sys.argv[2], Path(sys.argv[3]), Path(sys.argv[4]))
        sys.exit()
    for each in FORMATS:
        with tempfile.TemporaryDirectory() as scratch:
            measure(each, scratch)
