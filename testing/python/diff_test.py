"""diff on what the frameworks really save, with and without a resume: docs/checkpoints.md."""

import json
import subprocess

import pytest
from conftest import ENVIRONMENT, PROGRAM, PYTHON, TRAINERS


@pytest.mark.full
@pytest.mark.parametrize(
    ("script", "flags", "cut", "last", "status"),
    [
        ("hf_trainer", "", "checkpoint-7", "checkpoint-12", "PASS"),
        ("hf_trainer", "--noise", "checkpoint-7", "checkpoint-12", "FAIL"),
        ("lightning_trainer", "--fix rng+data --save after-fit", "last.ckpt", "last.ckpt", "PASS"),
    ],
)
def test_a_resumed_checkpoint_equals_the_unbroken_one_only_if_the_resume_was_exact(
    tmp_path, script, flags, cut, last, status
):
    def train(out, *more):
        command = [PYTHON, TRAINERS / f"{script}.py", "--out", out, "--total", "12", *flags.split(), *more]
        subprocess.run(command, cwd=tmp_path, env=ENVIRONMENT, check=True)

    train("whole")
    train("cut", "--stop", "7")
    train("cut", "--resume", f"cut/{cut}")
    command = [PROGRAM, "diff", "--json", f"whole/{last}", f"cut/{last}"]
    report = json.loads(subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout)
    assert report["status"] == status, report["differences"]
    assert {"epoch", "training_args.bin/output_dir"} & set(report["ignored"])
