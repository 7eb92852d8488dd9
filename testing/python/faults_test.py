"""The faults that need PyTorch or several ranks, each against the case that its catalogue names."""

import pytest
import tomllib
from conftest import TRAINERS

QUICK = {"tie-broken-on-load"}


def faults():
    for trainer in sorted((TRAINERS / "faults").glob("*.toml")):
        for name, fault in tomllib.loads(trainer.read_text())["faults"].items():
            yield pytest.param(trainer, name, fault, id=name, marks=() if name in QUICK else pytest.mark.full)


@pytest.mark.parametrize(("trainer", "name", "fault"), faults())
def test_a_fault_is_caught_and_its_component_named(harness, trainer, name, fault):
    report = harness.run(trainer, fault["case"], "--cuts", "3", "--faults", "--fault", name, "--fast")
    [result] = report["faults"]
    assert (report["status"], result["caught"], result["component"]) == ("PASS", True, fault["component"])
    if "fate" in fault:
        assert (result["cause_verified"], result["remedy_fits"]) == (True, True)


@pytest.mark.full
@pytest.mark.parametrize("script", ["single", "ranks", "late"])
def test_without_a_fault_the_trainer_passes_every_case(harness, script):
    assert harness.run(TRAINERS / f"faults/{script}.toml", "--fast")["status"] == "PASS"


SAVING = TRAINERS / "shapes/saving_options.toml"


@pytest.mark.full
def test_the_cases_of_saves_and_further_state_raise_no_alarm_on_a_script(harness):
    report = harness.run(SAVING, "saving", "state", "--fast")
    assert (report["status"], len(report["cases"])) == ("PASS", 16)


@pytest.mark.full
@pytest.mark.parametrize(
    ("bug", "case"),
    [
        ("live_reference", "saving/periodic_save_resumes@async=true,compile=false"),
        ("best_lost", "state/best_metric@cut=2"),
    ],
)
def test_the_probe_hides_no_race_and_a_best_model_is_compared(harness, bug, case):
    report = harness.run(SAVING, "--only", case, "--faults", "--fault", bug, "--fast")
    assert (report["status"], report["faults"][0]["diagnosed"]) == ("PASS", True)
