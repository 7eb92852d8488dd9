"""What the probe costs on Llamas in bfloat16, for ci/gpu: device_size.py CKPTCHECK cpu | cuda

It starts itself as the trainer, with the words `train NAME DEVICE OUT`.
"""

import json
import resource
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from step import WORKLOADS, Training, Workload
from timing import report, seconds_of, timed

STEPS, WARM_UP = 44, 34  # the probe hashes once more in the first steps, which may be a warm-up
SIZES = {
    "tiny": WORKLOADS[0],
    "135M": Workload("135M", 49152, 576, 1536, 30, 9, 3, 16, 2048),
    "7B": Workload("7B", 32000, 4096, 11008, 32, 32, 32, 1, 2048),
}
NEEDED_MIB = {"135M": 48 << 10, "7B": 72 << 10}
CASE = "[runs.a]\n[[expect]]\nin = 'a.checkpoint'\nhas_keys = 'step'"


def train(name: str, device: str, out: str) -> None:
    """The checkpoint holds no tensors, since a disk's speed is not in question."""
    training = Training(SIZES[name], device, torch.bfloat16)
    steps = [seconds_of(training.step) for _ in range(STEPS)]
    look = seconds_of(lambda: (training.trunk.state_dict(), training.optimizer.state_dict()))
    torch.save({"step": STEPS}, Path(out, "last.pt"))
    host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    figures = {"early": steps[3:WARM_UP], "late": steps[WARM_UP:], "look": look, "host": host}
    figures["device"] = torch.cuda.max_memory_allocated() >> 20
    Path("figures.json").write_text(json.dumps(figures))


def measure(program: str, name: str, device: str, probe: str) -> dict[str, Any]:
    command = json.dumps(shlex.join([sys.executable, __file__, "train", name, device]) + " {out}")
    with tempfile.TemporaryDirectory() as scratch:
        case, trainer = Path(scratch, "one.toml"), Path(scratch, "trainer.toml")
        case.write_text(CASE)
        trainer.write_text(
            f"train = {command}\nresume = {command}\ncheckpoint = '{{out}}/last.pt'\n"
            f"total = {STEPS}\nprobe = {probe}\nwritable = '.'"
        )
        wall = timed([program, "run", case, "--trainer", trainer])
        return {"wall": wall, **json.loads(Path(scratch, "figures.json").read_text())}


def free_mib() -> int:
    asked = "import torch; print(torch.cuda.mem_get_info()[0] >> 20)"  # in a process that lets go again
    return int(subprocess.check_output([sys.executable, "-c", asked]))


def main(program: str, device: str) -> None:
    free = free_mib() if device == "cuda" else 0
    for name in NEEDED_MIB if device == "cuda" else ["tiny"]:
        if NEEDED_MIB.get(name, 0) > free:
            print(f"{name} was not measured, since it needs {NEEDED_MIB[name] >> 10} GiB of the device")
            continue
        probed, plain = (measure(program, name, device, probe) for probe in ("true", "false"))
        report(f"a run of {name} on {device}, with and without the probe", [probed["wall"]], [plain["wall"]])
        report("  one of its first steps", probed["early"], plain["early"])
        report("  one of its later steps", probed["late"], plain["late"])
        print(f"  a whole look takes {probed['look'] - plain['look']:.3g} s")
        for where in ("device", "host"):
            print(f"  peak memory of the {where}: {probed[where]} MiB against {plain[where]} MiB")


if __name__ == "__main__":
    if sys.argv[1] == "train":
        train(*sys.argv[2:])
    else:
        main(*sys.argv[1:])
