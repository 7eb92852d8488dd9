"""The family `preempt` on scripts that handle SIGTERM in sound and unsound ways."""

import shlex
import shutil

import pytest
from conftest import FULL, PYTHON, TRAINERS, causes

# The handler, the case, and the first finding's code and component, if the handler is unsound there.
HANDLERS = [
    ("flag", "inside_a_step@phase=accumulation", None),
    ("saves_at_once", "inside_a_step@phase=forward", "diverged rng"),
    ("flag", "in_its_own_save", None),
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
    [pytest.param(*each, marks=[FULL] * (i > 1)) for i, each in enumerate(HANDLERS)],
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


@FULL
def test_a_step_that_runs_inside_the_optimizers_closure_gets_its_signal(harness):
    flags = "--fix rng+data --save on-exception"
    trainer = harness.trainer("lightning_trainer", flags, more='signal = "TERM"', stop="")
    report = harness.run(trainer, "preempt", "--fast", "--only", "*=group", "--only", "*while_loading")
    assert [case["status"] for case in report["cases"]] == ["PASS", "PASS"]
