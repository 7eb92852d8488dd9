"""JAX, Flax and Orbax under the probe. Plain runs say whether each resume is exact."""

import json
import shlex
import subprocess

import pytest
from conftest import ENVIRONMENT, FULL, PROGRAM, TRAINERS, causes

STYLES = TRAINERS / "jax/styles.py"
FLAX = TRAINERS / "jax/flax_orbax.py"


def trainer_for(harness, jax, script, flags):
    start = f"{shlex.quote(jax.python)} {shlex.quote(str(script))} {flags}"
    start += " --out {out} --total {total} --stop {stop}"
    resume, checkpoint = (
        (" --resume {checkpoint}", "last.pt") if script == STYLES else ("", "checkpoints/{step}")
    )
    file = harness.folder / "trainer.toml"
    file.write_text(
        f"train = {json.dumps(start)}\nresume = {json.dumps(start + resume)}\n"
        f"checkpoint = '{{out}}/{checkpoint}'\ntotal = 12\n"
    )
    return file


def is_exact(jax, folder, script, flags):
    """In a run of 240 steps that is cut after 7."""
    words = [script, *flags.split(), "--total", "240"]
    whole = jax.plain(*words, "--out", folder / "whole")
    jax.plain(*words, "--out", folder / "cut", "--stop", "7")
    more = ["--resume", folder / "cut/last.pt"] if script == STYLES else []
    return jax.plain(*words, "--out", folder / "cut", *more).split(",")[:2] == whole.split(",")[:2]


def cut(harness, trainer):
    return harness.run(trainer, "restart/cuts", "--only", "*compile=false", "--cuts", "7", "--fast")


@FULL
@pytest.mark.parametrize(
    "style", ["donated", "split", "eager", "scanned", "ahead", "warmed", "accumulated", "salient"]
)
def test_an_exact_resume_passes_however_the_step_is_written(harness, jax, tmp_path, style):
    assert is_exact(jax, tmp_path, STYLES, f"--style {style}")
    report = cut(harness, trainer_for(harness, jax, STYLES, f"--style {style}"))
    assert report["status"] == "PASS"
    assert not {"weights", "optimizer", "data"} & set(report["cases"][0]["unobserved"])


@pytest.mark.parametrize(
    ("style", "lost", "component"),
    [
        ("donated", "optimizer", "optimizer"),
        pytest.param("by_hand", "optimizer", "optimizer", marks=FULL),
        pytest.param("split", "schedule", "schedule", marks=FULL),
        pytest.param("donated", "rng", "rng", marks=FULL),
        pytest.param("eager", "data", "data", marks=FULL),
        pytest.param("fused", "ema", "ema", marks=FULL),
        pytest.param("fused", "target", "other", marks=FULL),
        pytest.param("fused", "stalls", "other", marks=FULL),
    ],
)
def test_lost_state_is_named_and_verified(harness, jax, tmp_path, style, lost, component):
    flags = f"--style {style} --lose {lost}"
    assert not is_exact(jax, tmp_path, STYLES, flags)
    assert causes(cut(harness, trainer_for(harness, jax, STYLES, flags))) == [(component, True)]


@FULL
@pytest.mark.parametrize("style", ["donated", "scanned", "ahead", "eager"])
def test_the_probe_changes_no_result_and_compiles_nothing(harness, jax, tmp_path, style):
    flags = f"--style {style} --log-compiles"
    words = [jax.python, STYLES, *flags.split(), "--out", tmp_path / "plain"]
    plain = subprocess.run(words, env=ENVIRONMENT, capture_output=True, text=True, check=True)
    harness.run(trainer_for(harness, jax, STYLES, flags), "restart/cuts", "--cuts", "8", "--keep")
    control = next(harness.folder.glob("work/*/*/runs/whole"))
    log, compiled = (control / "log.txt").read_text(), "Finished XLA compilation"
    assert plain.stdout in log
    assert log.count(compiled) == plain.stderr.count(compiled) > 0
    events = [json.loads(line)["event"] for line in (control / "trace.jsonl").read_text().splitlines()]
    assert events.count("step") == 12


@FULL
@pytest.mark.parametrize(("api", "component"), [("linen", "buffers"), ("nnx", "rng")])
def test_restoring_only_the_parameters_of_a_flax_model_fails(harness, jax, tmp_path, api, component):
    flags = f"--api {api} --params-only"
    assert not is_exact(jax, tmp_path, FLAX, flags)
    assert causes(cut(harness, trainer_for(harness, jax, FLAX, flags))) == [(component, True)]


@FULL
def test_a_resume_that_makes_no_step_is_held_against_what_was_saved(harness, jax):
    statuses = [
        harness.run(trainer_for(harness, jax, STYLES, flags), "history/finished")["status"]
        for flags in ("--style split", "--lose optimizer")
    ]
    assert statuses == ["PASS", "FAIL"]


@FULL
def test_check_finds_orbaxs_folders_and_passes_an_exact_resume(project, jax, tmp_path):
    assert is_exact(jax, tmp_path, FLAX, "--api nnx")
    (project.folder / "train.py").write_text(FLAX.read_text())
    report = project.check(command=f"{shlex.quote(jax.python)} train.py --api nnx")
    assert report["status"] == "PASS"
    assert report["discovered"]["checkpoint"].endswith("checkpoints/{step}")


@FULL
def test_check_names_the_batch_statistics_that_a_restore_leaves_out(project, jax, tmp_path):
    assert not is_exact(jax, tmp_path, FLAX, "--params-only")
    (project.folder / "train.py").write_text(FLAX.read_text())
    report = project.check(command=f"{shlex.quote(jax.python)} train.py --params-only")
    assert (report["status"], causes(report)) == ("FAIL", [("buffers", True)])


@FULL
def test_orbaxs_manager_recovers_from_a_kill_in_a_background_save(harness, jax):
    report = harness.run(trainer_for(harness, jax, FLAX, ""), "crash/kill", "--crash-budget", "40", "--fast")
    assert report["status"] == "PASS"
    assert set(report["cases"][0]["crash"]["outcomes"]) == {"resumed_from_old", "resumed_from_new"}


@FULL
def test_an_orbax_checkpoint_is_pinned_and_a_resume_that_loses_state_fails_against_it(harness, jax):
    pin = harness.folder / "pin"
    trainer = trainer_for(harness, jax, FLAX, "")
    subprocess.run([PROGRAM, "pin", pin, "--trainer", trainer], env=ENVIRONMENT, check=True)
    assert not any(b"/ckptcheck-" in file.read_bytes() for file in pin.rglob("*") if file.is_file())
    assert harness.run(trainer, "upgrade", "--pinned", pin)["status"] == "PASS"
    lossy = trainer_for(harness, jax, FLAX, "--params-only")
    assert harness.run(lossy, "upgrade", "--pinned", pin)["status"] == "FAIL"
