"""diff of two checkpoints in S3, against downloading them with rclone: s3.py CKPTCHECK WEED."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from s3_server import s3_server
from timing import report, seconds_of

ROUNDS = 3
# The tensors of a transformer's layer, in bytes. Twenty such layers make 1 GiB.
LAYER = {"attention": 16 << 20, "mlp": (35 << 20) + (192 << 10), "norm": 8 << 10}


def write_checkpoint(path: Path) -> None:
    sizes = {f"layers.{layer}.{name}.weight": size for layer in range(20) for name, size in LAYER.items()}
    header, at = {}, 0
    for name, size in sizes.items():
        header[name] = {"dtype": "U8", "shape": [size], "data_offsets": [at, at + size]}
        at += size
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for size in sizes.values():
            for start in range(0, size, 1 << 20):
                file.write(os.urandom(min(1 << 20, size - start)))


def measure(folder: Path, environment: dict[str, str]) -> None:
    remote = f":s3,provider=Other,env_auth,endpoint='{environment['AWS_ENDPOINT_URL']}':bench"
    peaks = []

    def rclone(*words: str) -> None:
        subprocess.run(["rclone", "--config=", "--quiet", *words], env=environment, check=True)

    def diff() -> None:
        command = [sys.argv[1], "diff", "s3://bench/a.safetensors", "s3://bench/b.safetensors"]
        with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as child:
            _, status, usage = os.wait4(child.pid, 0)
        if status != 0:
            sys.exit("diff did not find the two checkpoints equal")
        peaks.append(usage.ru_maxrss / 1024)

    write_checkpoint(folder / "checkpoint")
    for name in "ab":
        rclone("copyto", str(folder / "checkpoint"), f"{remote}/{name}.safetensors")
    ours, theirs = [], []
    for _ in range(ROUNDS):
        ours.append(seconds_of(diff))
        theirs.append(seconds_of(lambda: rclone("copy", "--ignore-checksum", remote, str(folder / "copies"))))
        shutil.rmtree(folder / "copies")
    report("diff in S3, and rclone's download", ours, theirs)
    print(f"  peak memory {max(peaks):.0f} MiB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, s3_server(Path(sys.argv[2]), Path(scratch)) as server:
        measure(Path(scratch), server.environment)
