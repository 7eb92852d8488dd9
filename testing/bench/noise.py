"""How often `rtol = "auto"` is wrong: noise.py CKPTCHECK [numpy | torch | cuda] [SEEDS].

Whether a resume is exact is known from the script's own flag. It exits with 1 if any verdict is wrong.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from timing import ROOT

# The scripts write only in their folders, and with isolation each failure would be run twice.
QUICK = "\nisolate = false"


def cases_of(program: str, script: str, flags: str, keys: str, cuts: str, *more: str) -> list[dict[str, Any]]:
    """The cases of restart/cuts, for one of fixtures/trainers/."""
    start = shlex.join([sys.executable, str(ROOT / "fixtures/trainers" / script)])
    start += f" --out {{out}} --total {{total}} --stop {{stop}} {flags}"
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "trainer.toml")
        resume = start + " --resume {checkpoint}"
        file.write_text(f"train = {json.dumps(start)}\nresume = {json.dumps(resume)}\n{keys}")
        words = ["restart/cuts", "--only", "*compile=false", "--cuts", cuts, "--work", scratch, *more]
        command = [program, "run", "--json", "--trainer", str(file), *words]
        cases: list[dict[str, Any]] = json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)[
            "cases"
        ]
    return cases


def tally(what: str, cases: list[dict[str, Any]], wrong: str) -> int:
    counts = Counter(case["status"] for case in cases)
    line = f"{what:<44}" + ", ".join(f"{count} {status}" for status, count in counts.most_common())
    if levels := sorted(case["noise"]["state"]["controls"] for case in cases if "noise" in case):
        line += f"; median noise of the state {levels[len(levels) // 2]:.1e}"
    print(line, flush=True)
    for case in cases:
        if case["status"] in (wrong, "ERROR"):
            print(f"  {case['name']}: {case['findings'][:1]}", flush=True)
    return counts[wrong] + counts["ERROR"] + (not cases)


def on_numpy(program: str, seeds: int) -> int:
    """With no probe, so that the verdicts rest on the distances alone. Each seed has one cut."""
    keys = (
        'checkpoint = "{out}/last"\nmetrics = "{out}/metrics.jsonl"\ntotal = 24\nprobe = false\nrtol = "auto"'
    )
    mistakes = 0
    for precision, half in (("float32", ""), ("float16", "--half")):
        for what, bug, wrong in (("exact", "", "FAIL"), ("lost optimizer", "--bug optimizer", "PASS")):
            cases = []
            for seed in range(seeds):
                flags = f"--seed {seed} {half} {bug}"
                cases += cases_of(program, "noisy_numpy.py", flags, keys + QUICK, str(1 + seed % 23))
            mistakes += tally(f"NumPy, sums in {precision}, {what}", cases, wrong)
    return mistakes


def on_torch(program: str, device: str, cuts: list[str], jobs: int) -> int:
    """Under the probe, with no experiments for the failures. `cuts` has those of each seed."""
    keys = 'checkpoint = "{out}/last.pt"\ntotal = 12\nrtol = "auto"\n'

    def judged(bug: str, more: str, seed: int) -> list[dict[str, Any]]:
        flags = f"--noisy --device {device} --seed {seed} {bug}"
        return cases_of(program, "torch_device.py", flags, keys + more + QUICK, cuts[seed], "--fast")

    mistakes = 0
    for what, bug, more, wrong in (
        ("exact", "", "", "FAIL"),
        ("lost optimizer", "--omit optimizer", "experiment_budget = 0", "PASS"),
    ):
        with ThreadPoolExecutor(jobs) as pool:
            cases = [case for each in pool.map(partial(judged, bug, more), range(len(cuts))) for case in each]
        blamed = [case["findings"][0].get("component") for case in cases if case["status"] == "FAIL"]
        mistakes += tally(f"PyTorch, bfloat16 on {device}, {what}", cases, wrong)
        print(f"  blamed: {dict(Counter(blamed))}")
        mistakes += sum(component != "optimizer" for component in blamed)
    return mistakes


def on_cpu(program: str, seeds: int) -> int:
    return on_torch(program, "cpu", ["1,3,6,9,11"] * seeds, 1)


def on_cuda(program: str, seeds: int) -> int:
    """The noise is the device's own. Each core runs one seed, which takes about 1 GiB of the device."""
    return on_torch(program, "cuda", [str(1 + seed % 11) for seed in range(seeds)], os.cpu_count() or 1)


if __name__ == "__main__":
    parts = {"numpy": (on_numpy, 50), "torch": (on_cpu, 2), "cuda": (on_cuda, 50)}
    chosen = [parts[name] for name in sys.argv[2:3] or ["numpy", "torch"]]
    counts = [measure(sys.argv[1], int(sys.argv[3]) if sys.argv[3:] else seeds) for measure, seeds in chosen]
    sys.exit(1 if any(counts) else 0)
