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


@pytest.mark.full
@pytest.mark.parametrize("script", ["single", "ranks"])
def test_without_a_fault_the_trainer_passes_every_case(harness, script):
    assert harness.run(TRAINERS / f"faults/{script}.toml", "--fast")["status"] == "PASS"
