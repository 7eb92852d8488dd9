"""The four core families on the reference, against a cold run of a Trainer script: families.py CKPTCHECK."""

import sys
import tempfile

from timing import ROOT, report, timed

ROUNDS = 5
FAMILIES = ["roundtrip", "delegation", "restart", "classification"]

if __name__ == "__main__":
    ours, peer = [], []
    for _ in range(ROUNDS):
        ours.append(timed([sys.argv[1], "run", "--no-skip", *FAMILIES]))
        with tempfile.TemporaryDirectory() as out:
            peer.append(
                timed([sys.executable, ROOT / "fixtures/trainers/hf_trainer.py", "--out", out, "--total", 12])
            )
    report("the four core families, and one cold run of hf_trainer.py", ours, peer)
