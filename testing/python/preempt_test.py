"""The family `preempt` on scripts that handle SIGTERM in sound and unsound ways."""

import json
import shlex
import shutil
import subprocess

import pytest
from conftest import ENVIRONMENT, FULL, PYTHON, TORCHRUN, TRAINERS, causes

# The handler, the case, and the first finding's code and component, if the handler is unsound there.
HANDLERS = [
    ("flag", "inside_a_step@phase=accumulation", None),
    ("saves_at_once", "inside_a_step@phase=forward", "diverged rng"),
    ("flag", "in_its_own_save", None),
    ("deaf_in_a_save", "in_its_own_save", "signal_ignored other"),
    ("flag", "twice", None),
    ("flag", "while_loading", None),
    ("saves_a_step_back", "while_loading", None),
    ("dies_of_it", "inside_a_step@phase=backward", None),
    ("own_name", "between_steps@to=main", None),
    ("raises_to_a_snapshot", "inside_a_step@phase=backward", None),
    ("raises_to_a_snapshot", "inside_a_step@phase=update", None),
    ("raises", "inside_a_step@phase=update", "wrong_step_count step"),
    ("saves_at_once", "while_loading", "saved_before_loading other"),
    ("saves_less", "between_steps@to=group", "state_not_restored optimizer"),
    ("leaves_the_marker", "between_steps@to=group", "emergency_save_not_used other"),
    ("resets_itself", "twice", "no_emergency_save other"),
    ("hangs", "between_steps@to=group", "grace_exceeded other"),
    ("own_exit_code", "between_steps@to=group", "signal_exit_code other"),
    ("has_workers", "between_steps@to=group", "workers_died other"),
    ("shields_workers", "between_steps@to=group", None),
]


def trainer_for(harness, more=""):
    command = (
        f"{shlex.quote(PYTHON)} {shlex.quote(str(TRAINERS / 'preempted.py'))} --out {{out}} --total {{total}}"
    )
    file = harness.folder / "trainer.toml"
    file.write_text(
        f'train = "{command}"\nresume = "{command}"\ncheckpoint = "{{out}}/step-{{step}}.pt"\ntotal = 8\n'
        f'signal = "TERM"\n{more}'
    )
    return file


@pytest.mark.parametrize(
    ("handler", "case", "finding"),
    [pytest.param(*each, marks=[FULL] * (i > 2)) for i, each in enumerate(HANDLERS)],
)
def test_a_handler_fails_only_where_it_is_unsound(harness, handler, case, finding):
    trainer = trainer_for(
        harness, "grace = 3\n" * (handler == "hangs") + "experiment_budget = 0" * bool(finding)
    )
    [result] = harness.run(trainer, "preempt", "--only", f"preempt/{case}", HANDLER=handler)["cases"]
    assert result["status"] == ("FAIL" if finding else "PASS")
    for first in result["findings"][:1]:
        assert f"{first['code']} {first['component']}" == finding
        assert "SIGTERM to its" in first["message"] and first["facts"]["phase"]


@FULL
@pytest.mark.parametrize(
    ("handler", "keys"), [("own_exit_code", "signal_exit_codes = [99]"), ("flag", 'isolate = "tracing"')]
)
def test_a_sound_handler_passes_under_the_trainer_files_other_keys(harness, handler, keys):
    report = harness.run(trainer_for(harness, keys), "preempt/between_steps", "--fast", HANDLER=handler)
    assert [case["status"] for case in report["cases"]] == ["PASS", "PASS"]


@FULL
@pytest.mark.parametrize(("bug", "codes"), [("", []), ("own_flag", ["grace_exceeded"])])
def test_ranks_that_stop_at_different_steps_hang_unless_they_share_the_flag(harness, bug, codes):
    script = shlex.quote(str(TRAINERS / "ranked.py"))
    command = f"{shlex.quote(PYTHON)} {TORCHRUN} {script} --out {{out}} --total {{total}}"
    trainer = harness.folder / "trainer.toml"
    trainer.write_text(
        f'train = "{command}"\nresume = "{command}"\ncheckpoint = "{{out}}/step-{{step}}"\ntotal = 8\n'
        'ranks = 2\nsignal = "TERM"\ngrace = 20\n'
    )
    [result] = harness.run(trainer, "preempt", "--only", "*inside_a_step@phase=backward", BUG=bug)["cases"]
    assert result["status"] == ("FAIL" if bug else "PASS")
    assert [each["code"] for each in result["findings"] if "All-reduce the flag" in each["remedy"]] == codes


@FULL
def test_check_notices_a_handler_and_finds_that_it_saves_half_a_step(project):
    shutil.copy(TRAINERS / "preempted.py", project.folder / "train.py")
    report = project.check(command="python train.py --out out --total 8", HANDLER="saves_at_once")
    assert (report["status"], report["discovered"]["signal"]) == ("FAIL", "TERM")
    assert causes(report) and all(
        name.startswith("preempt/") for each in report["causes"] for name in each["cases"]
    )


@FULL
def test_trainers_save_from_inside_the_first_step_after_a_resume_is_blamed_on_the_rng(harness):
    keys = 'signal = "TERM"\nexperiment_budget = 0'
    trainer = harness.trainer("hf_trainer", "--on-signal jit --save-every 4", more=keys, stop="")
    [result] = harness.run(trainer, "preempt/while_loading", "--fast")["cases"]
    assert (result["status"], result["findings"][0]["component"]) == ("FAIL", "rng")


# With no ckptcheck: an unbroken run, and then for each way to save, a run that signals itself in its
# third forward pass, and its resume.
PLAIN_RUNS = """import os, signal, sys, time, hf_trainer
from pathlib import Path
from transformers import GPT2LMHeadModel as Model
forward, passes = Model.forward, []
def signalling(self, input_ids, labels, **more):
    passes.append(1)
    if len(passes) == 3 and "--signal" in flags:
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(5)  # Trainer acts on it after 3 s
    return forward(self, input_ids, labels=labels, **more)
Model.forward = signalling
def train(out, *words):
    global flags
    flags, sys.argv[1:] = words, ["--out", out, "--total", "6", *(w for w in words if w != "--signal")]
    passes.clear()
    hf_trainer.main()
train("whole")
for way in ("jit", "callback"):
    train(way, "--on-signal", way, "--signal")
    train(way, "--resume", str(max(Path(way).glob("checkpoint-*"))))
"""


@FULL
def test_in_plain_runs_too_trainers_jit_checkpoint_changes_the_losses_and_a_callback_does_not(tmp_path):
    environment = ENVIRONMENT | {"PYTHONPATH": str(TRAINERS), "PYTHONDONTWRITEBYTECODE": "1"}
    subprocess.run([PYTHON, "-c", PLAIN_RUNS], cwd=tmp_path, env=environment, check=True)
    whole, jit, callback = (
        {row["step"]: row["loss"] for row in map(json.loads, (tmp_path / name / "metrics.jsonl").open())}
        for name in ("whole", "jit", "callback")
    )
    assert callback == whole and jit.keys() == whole.keys()
    assert [step for step in whole if jit[step] != whole[step]] == [3, 4, 5, 6]


@FULL
def test_a_step_that_runs_inside_the_optimizers_closure_gets_its_signal(harness):
    flags = "--fix rng+data --save on-exception"
    trainer = harness.trainer("lightning_trainer", flags, more='signal = "TERM"', stop="")
    report = harness.run(trainer, "preempt", "--fast", "--only", "*=group", "--only", "*while_loading")
    assert [case["status"] for case in report["cases"]] == ["PASS", "PASS"]
