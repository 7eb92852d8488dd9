"""PyTorch scripts that write beside themselves, on each kind of machine: docs/trainer-files.md."""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from conftest import ENVIRONMENT, PROGRAM, TRAINERS, outcome

FULL = pytest.mark.full
FORBID = str(Path(PROGRAM).parents[1] / "tests/forbid")

# The RNG state is kept beside the script, so only a resume that inherits its own parent's files is exact.
STATE_BESIDE_THE_SCRIPT = {
    'torch.set_rng_state(ckpt["rng"])': 'torch.set_rng_state(torch.load("rng.pt"))',
    "    torch.save(\n": (
        '    torch.save(torch.get_rng_state(), "rng.pt")\n'
        '    torch.save(model.state_dict(), "best.pt")\n'
        "    torch.save(\n"
    ),
}
WORKERS = {"generator=shuffle)": "generator=shuffle, num_workers=1)"}


@pytest.fixture(
    params=[
        pytest.param("root", id="overlays"),
        pytest.param("namespaces", id="tracing"),
        pytest.param("root mounts landlock", id="tracing alone", marks=FULL),
    ]
)
def machine(request, harness):
    harness.prefix = [FORBID, *request.param.split(), "--"]
    if subprocess.run([*harness.prefix, "true"]).returncode != 0:
        pytest.skip("this machine cannot imitate that one")
    (harness.folder / "best.pt").write_text("mine")
    yield harness
    assert (harness.folder / "best.pt").read_text() == "mine"
    assert not (harness.folder / "rng.pt").exists()


def edited(harness, script, changes, flags="", more=""):
    source = (TRAINERS / f"{script}.py").read_text()
    for old, new in changes.items():
        assert old in source
        source = source.replace(old, new)
    (harness.folder / "train.py").write_text(source)
    trainer = harness.trainer(script, flags, more=more)
    trainer.write_text(trainer.read_text().replace(str(TRAINERS / f"{script}.py"), "train.py"))
    return trainer


def test_each_forked_resume_inherits_the_files_of_its_own_parent(machine):
    trainer = edited(machine, "torch_exact", STATE_BESIDE_THE_SCRIPT | WORKERS)
    cases = machine.cuts(trainer, "3,7", "--fast")
    assert [(outcome(case), case["forked"]) for case in cases] == [("PASS", True)] * 2


@FULL
def test_a_file_of_the_users_does_not_stand_in_for_state_that_was_never_saved(machine):
    changes = {'torch.set_rng_state(ckpt["rng"])': 'torch.save(model.state_dict(), "best.pt")'}
    (case,) = machine.cuts(edited(machine, "torch_exact", changes), "7")
    assert outcome(case) == "FAIL rng"


@FULL
def test_ranks_share_one_layer(machine):
    meeting = (
        "    Path(f'rank{dist.get_rank()}').write_text('here')\n"
        "    Path('best.pt').write_text('toy')\n"
        "    dist.barrier()\n"
        "    assert Path(f'rank{1 - dist.get_rank()}').read_text() == 'here'\n"
    )
    start = '    dist.init_process_group("gloo")\n'
    (case,) = machine.cuts(edited(machine, "dcp_torchrun", {start: start + meeting}), "7", "--fast")
    assert (outcome(case), case["forked"]) == ("PASS", True)
    assert not list(machine.folder.glob("rank*"))


@FULL
def test_the_crash_family_sees_the_save_and_spares_the_project(machine):
    trainer = edited(
        machine, "torch_exact", {"    torch.save(\n": '    torch.save(step, "best.pt")\n    torch.save(\n'}
    )
    (case,) = machine.run(trainer, "crash/kill", "--fast", "--crash-budget", "6")["cases"]
    assert case["findings"][0]["facts"]["cause"] == "overwritten_in_place"


@FULL
def test_a_killed_run_leaves_no_temporary_file_of_its_workers(machine):
    hang = "(args.out / 'up').touch(); import time; time.sleep(300)"
    trainer = edited(machine, "torch_exact", WORKERS | {"loss.backward()": hang})
    temp = machine.folder / "temp"
    temp.mkdir()
    command = machine.command(trainer, "restart/cuts", "--cuts", "7")
    with subprocess.Popen(command, env=ENVIRONMENT | {"TMPDIR": str(temp)}) as process:
        while not list(machine.folder.glob("work/*/*/out/up")):
            assert process.poll() is None
            time.sleep(0.1)
        assert list(machine.folder.glob("work/*/tmp/*/pymp-*"))
        os.kill(process.pid, signal.SIGKILL)
    deadline = time.monotonic() + 60
    while list(machine.folder.glob("work/*")) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert list(machine.folder.glob("work/*")) + list(temp.iterdir()) == []
