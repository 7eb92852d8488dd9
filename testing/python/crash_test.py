"""How the libraries' own savers fare under a crash: docs/crash.md."""

import os
import tempfile

import pytest
from conftest import TRAINERS

FULL = pytest.mark.full

SAVE_FILE = """
import io, safetensors.torch
def save(state, path):
    buffer = io.BytesIO()
    torch.save(state, buffer)
    data = torch.frombuffer(bytearray(buffer.getvalue()), dtype=torch.uint8)
    safetensors.torch.save_file({"all": data}, path)
def load(path):
    return torch.load(io.BytesIO(safetensors.torch.load(Path(path).read_bytes())["all"].numpy().tobytes()))
"""
DURABLE = """
import os
load = torch.load
def save(state, path):
    with open(f"{path}.tmp", "wb") as file:
        torch.save(state, file)
        file.flush()
        os.fsync(file.fileno())
    os.replace(f"{path}.tmp", path)
    os.fsync(os.open(path.parent, os.O_RDONLY))
"""
OTHER_CALLS_FIRST = """
import os
load = torch.load
def save(state, path):
    if "fresh-1" in os.environ.get("CKPTCHECK_TRACER", ""):
        Path(__file__).with_name("shifted").touch()
        for _ in range(100):
            (path.parent / "lock").mkdir()
            (path.parent / "lock").rmdir()
    torch.save(state, path)
"""
KEEP_ONE = (
    "project_config=ProjectConfiguration(str(args.out), automatic_checkpoint_naming=True, total_limit=1)"
)


def changed(harness, script, flags, changes, checkpoint=None):
    """A trainer file for a copy of the script with some texts replaced."""
    source = (TRAINERS / f"{script}.py").read_text()
    for old, new in changes.items():
        assert old in source
        source = source.replace(old, new)
    (harness.folder / f"{script}.py").write_text(source)
    trainer = harness.trainer(script, flags)
    text = trainer.read_text().replace(str(TRAINERS / f"{script}.py"), f"{script}.py")
    trainer.write_text(text.replace("{out}/last'", checkpoint + "'") if checkpoint else text)
    return trainer


def with_saver(harness, code):
    changes = {"torch.save(": "save(", "torch.load(": "load(", "def main():": code + "def main():"}
    return changed(harness, "torch_exact", "", changes)


def sweep(harness, trainer, kind, *arguments, **environment):
    """The case, and each cause with its worst outcome."""
    [case] = harness.run(trainer, f"crash/{kind}", "--fast", *arguments, **environment)["cases"]
    print(case.get("crash", {}).get("outcomes"), case.get("crash", {}).get("found"))
    assert case["forked"]
    causes = {each["facts"].get("cause"): each["code"] for each in case["findings"]}
    assert case["status"] == ("FAIL" if causes else "PASS")
    return case, causes


@pytest.mark.parametrize("kind", ["kill", pytest.param("write-error", marks=FULL)])
def test_torch_save_truncates_the_only_copy(harness, kind):
    case, causes = sweep(harness, harness.trainer("torch_exact"), kind)
    assert causes == {"overwritten_in_place": "nothing_recoverable"}
    assert case["findings"][0]["message"].startswith(
        "last.pt is truncated before its replacement is complete"
    )


@pytest.mark.parametrize(
    "kind", [pytest.param("kill", marks=FULL), pytest.param("power-loss", marks=FULL), "write-error"]
)
def test_a_durable_save_survives_everything(harness, kind):
    case, causes = sweep(harness, with_saver(harness, DURABLE), kind)
    assert causes == {}
    assert case["crash"]["tried"] == case["crash"]["found"] > 5


@FULL
def test_a_write_error_that_first_hits_another_call_is_still_confirmed(harness):
    trainer = with_saver(harness, OTHER_CALLS_FIRST)
    trainer.write_text(trainer.read_text() + "writable = '.'")
    _, causes = sweep(harness, trainer, "write-error")
    assert causes == {"overwritten_in_place": "nothing_recoverable"}
    assert (harness.folder / "shifted").exists()


@FULL
def test_torch_load_does_not_notice_a_flipped_bit(harness):
    _, causes = sweep(harness, with_saver(harness, DURABLE), "damage")
    assert causes == {"flipped_bit_not_noticed": "silently_wrong"}


@FULL
def test_safetensors_renames_but_never_syncs(harness):
    trainer = with_saver(harness, SAVE_FILE)
    assert sweep(harness, trainer, "kill")[1] == {}
    assert set(sweep(harness, trainer, "power-loss")[1]) == {"data_not_synced", "folder_not_synced"}


@FULL
@pytest.mark.parametrize("kind", ["kill", "write-error"])
def test_trainer_takes_its_incomplete_newest_folder(harness, kind):
    changes = {"str(args.resume) if": "True if"}
    case, causes = sweep(harness, changed(harness, "hf_trainer", "--keep-last 1", changes), kind)
    assert causes == {"incomplete_is_taken": "good_checkpoint_unused"}
    assert "checkpoint-9 is whole" in case["findings"][0]["why"]


@FULL
def test_trainer_does_not_notice_three_missing_files(harness):
    case, causes = sweep(harness, harness.trainer("hf_trainer"), "damage", "--crash-budget", "30")
    assert causes["deletion_not_noticed"] == causes["flipped_bit_not_noticed"] == "silently_wrong"
    [missing] = (
        each["facts"] for each in case["findings"] if each["facts"]["cause"] == "deletion_not_noticed"
    )
    assert {f"checkpoint-10/{name}" for name in ("optimizer.pt", "scheduler.pt", "rng_state.pth")} <= set(
        missing["files"]
    )


@FULL
def test_lightning_is_safe_from_a_kill_only_if_its_temp_file_is_on_the_same_file_system(harness):
    trainer = harness.trainer("lightning_trainer")
    with tempfile.TemporaryDirectory(dir=harness.folder.parent) as near:
        case, causes = sweep(harness, trainer, "kill", TMPDIR=near)
        assert causes == {}
        assert "moves files in from" in case["notes"][0]
        assert "data_not_synced" in sweep(harness, trainer, "power-loss", TMPDIR=near)[1]
    with tempfile.TemporaryDirectory(dir="/dev/shm") as far:
        assert os.stat(far).st_dev != harness.folder.stat().st_dev
        assert sweep(harness, trainer, "kill", TMPDIR=far)[1] == {
            "overwritten_in_place": "nothing_recoverable"
        }


@FULL
def test_accelerate_puts_new_weights_beside_an_old_optimizer(harness):
    _, causes = sweep(harness, harness.trainer("accelerate_loop"), "kill")
    assert causes["old_and_new_files_mixed"] == "silently_wrong"
    assert set(causes) == {"old_and_new_files_mixed", "overwritten_in_place"}


@FULL
def test_accelerate_deletes_the_old_checkpoint_first(harness):
    changes = {
        "import set_seed": "import ProjectConfiguration, set_seed",
        "cpu=True,": f"cpu=True, {KEEP_ONE},",
        'acc.save_state(args.out / "last")': "acc.project_configuration.iteration = stop; acc.save_state()",
    }
    trainer = changed(
        harness, "accelerate_loop", "--fix full", changes, "{out}/checkpoints/checkpoint_{step}"
    )
    case, causes = sweep(harness, trainer, "kill")
    assert set(causes) == {"removed_too_early"}
    # The order in which the file system lists the old files decides whether some states are silently wrong.
    assert case["crash"]["outcomes"]["nothing_recoverable"] > case["crash"]["tried"] / 2


@FULL
@pytest.mark.parametrize("kind", ["kill", "write-error"])
def test_distributed_checkpoints_of_two_ranks_are_truncated_in_place(harness, kind):
    case, causes = sweep(harness, harness.trainer("dcp_torchrun"), kind, "--crash-budget", "24")
    assert "overwritten_in_place" in causes
    if kind == "write-error":
        assert any(each["message"].startswith("last/.metadata is deleted") for each in case["findings"])
    assert {"truncate last/__0_0.distcp", "truncate last/__1_0.distcp"} <= set(case["crash"]["operations"])
