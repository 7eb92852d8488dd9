"""What the census and the experiments cost an exact script: experiments.py CKPTCHECK."""

import json
import shlex
import sys
import tempfile
from pathlib import Path

from timing import ROOT, report, timed

ROUNDS = 2
SCRIPTS = {
    "torch_exact.py": ("last.pt", ""),
    "hf_trainer.py": ("checkpoint-{step}", ""),
    "lightning_trainer.py": ("last.ckpt", "--fix rng+data"),
}


def trainer_file(script: str, more: str) -> str:
    checkpoint, flags = SCRIPTS[script]
    start = shlex.join([sys.executable, str(ROOT / "fixtures/trainers" / script)])
    start += f" --out {{out}} --total {{total}} --stop {{stop}} {flags}"
    return (
        f"train = {json.dumps(start)}\nresume = {json.dumps(start + ' --resume {checkpoint}')}\n"
        f"checkpoint = '{{out}}/{checkpoint}'\ntotal = 12\nsteps_per_epoch = 5\n{more}\n"
    )


def measure(program: str, script: str, folder: Path) -> None:
    """Where every key is declared, nothing is a suspect."""
    seconds: dict[str, list[float]] = {"": [], "ignore = ['*']": []}
    file = folder / "trainer.toml"
    for more in [*seconds] * ROUNDS:
        file.write_text(trainer_file(script, more))
        seconds[more].append(timed([program, "run", "restart", "--trainer", file, "--fast"]))
    report(f"the restart family on {script} with --fast, and with nothing to settle", *seconds.values())

    timed([program, "run", "restart/cuts", "--cuts", 7, "--trainer", file, "--keep", "--work", folder])
    census = json.loads(next(folder.rglob("whole/probe/*.census")).read_text())
    values = len(census["looks"][0]["values"])
    print(f"  a look at {values} values takes {1000 * census['slowest_look']:.0f} ms at most")


if __name__ == "__main__":
    for name in SCRIPTS:
        with tempfile.TemporaryDirectory() as scratch:
            measure(sys.argv[1], name, Path(scratch))
