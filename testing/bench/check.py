"""What a verdict on a Trainer script costs, in cold runs of that script: check.py CKPTCHECK."""

import os
import sys
import tempfile

from timing import ROOT, report, timed

ROUNDS = 3

if __name__ == "__main__":
    script = [sys.executable, ROOT / "fixtures/trainers/hf_trainer.py", "--total", 12, "--save-every", 3]
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        cold = [timed([*script, "--out", f"plain-{each}"]) for each in range(ROUNDS)]
        command = ["--", *script, "--out", "out"]
        found = [timed([sys.argv[1], "init", "--output", f"{each}.toml", *command]) for each in range(ROUNDS)]
        report("discovery on hf_trainer.py, and one cold run", found, cold)
        checked = [timed([sys.argv[1], "check", *command]) for _ in range(ROUNDS)]
        report("a whole check of hf_trainer.py, and one cold run", checked, cold)
