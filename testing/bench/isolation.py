"""What isolation adds to a suite: isolation.py CKPTCHECK."""

import json
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import ROOT, report, timed

ROUNDS = 5
SETTINGS = {"none": "false", "the default": "true", "tracing": '"tracing"'}


def measure(program: str, folder: Path, flags: list[str]) -> None:
    script = shlex.join([sys.executable, str(ROOT / "fixtures/trainers/torch_exact.py")])
    command = script + " --out {out} --total {total} --stop {stop}"
    seconds: dict[str, list[float]] = {name: [] for name in SETTINGS}
    for name in list(SETTINGS) * ROUNDS:
        file = folder / "trainer.toml"
        file.write_text(
            f"train = {json.dumps(command)}\nresume = {json.dumps(command + ' --resume {checkpoint}')}\n"
            "checkpoint = '{out}/last.pt'\nmetrics = '{out}/metrics.jsonl'\ntotal = 12\nsteps_per_epoch = 5\n"
            f"isolate = {SETTINGS[name]}\n"
        )
        seconds[name].append(timed([program, "run", "restart/cuts", "--trainer", file, *flags]))
    for name in ("the default", "tracing"):
        report(
            " ".join(["restart/cuts", *flags, f"with {name}, and with none"]), seconds[name], seconds["none"]
        )


if __name__ == "__main__":
    allowed = subprocess.run(["unshare", "-Urm", "true"], capture_output=True).returncode == 0
    print(f"This machine {'allows' if allowed else 'forbids'} mounts in a user namespace.")
    with tempfile.TemporaryDirectory() as scratch:
        for more in ([], ["--fast"]):
            measure(sys.argv[1], Path(scratch), more)
