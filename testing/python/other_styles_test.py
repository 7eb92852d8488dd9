"""Scripts unlike the other fixtures, whose resume loses one thing unless they are given --fix."""

import shlex
import subprocess

import pytest
from conftest import ENVIRONMENT, FULL, PYTHON, TRAINERS

pytestmark = FULL

STYLES = TRAINERS / "other_styles.py"


def is_exact(folder, flags):
    def weights(out, *words):
        command = [PYTHON, STYLES, *shlex.split(flags), "--out", folder / out, "--total", "120", *words]
        return subprocess.check_output(command, env=ENVIRONMENT)

    weights("cut", "--stop", "7")
    return weights("cut", "--resume", folder / "cut/last.pt") == weights("whole")


@pytest.mark.parametrize(
    ("style", "key"), [("q_learning", "task.replay"), ("vae", "task.kl_weight"), ("pruning", "task.mask")]
)
def test_the_lost_variable_is_the_verified_cause_and_saving_it_passes(harness, tmp_path, style, key):
    def report_on(flags):
        file = harness.trainer(STYLES, flags)
        file.write_text(file.read_text().replace("metrics = '{out}/metrics.jsonl'\n", ""))
        return harness.run(file, "restart/cuts", "--only", "*compile=false", "--cuts", "7", "--fast")

    assert not is_exact(tmp_path, f"--style {style}")
    assert [(each["key"], each["verified"]) for each in report_on(f"--style {style}")["causes"]] == [
        (key, True)
    ]
    assert is_exact(tmp_path, f"--style {style} --fix")
    assert report_on(f"--style {style} --fix")["status"] == "PASS"


LIGHTNING = """import sys, lightning, torch
class Model(lightning.LightningModule):
    def __init__(self): super().__init__(); self.net = torch.nn.Linear(4, 1)
    def training_step(self, x): return (self.net(x) - x.sum(1, keepdim=True)).square().mean()
    def configure_optimizers(self): return torch.optim.Adam(self.parameters(), 0.01)
class Decay(lightning.Callback):
    batches = 0
    def on_train_batch_end(self, trainer, model, *_):
        self.batches += 1
        if self.batches % 5 == 0: model.net.weight.data *= 0.5
torch.manual_seed(0)
saver = lightning.pytorch.callbacks.ModelCheckpoint(sys.argv[1], "{step}", save_top_k=-1)
trainer = lightning.Trainer(max_steps=int(sys.argv[2]), accelerator="cpu", callbacks=[Decay(), saver])
loader = torch.utils.data.DataLoader(torch.randn(12, 4), 4)
trainer.fit(Model(), loader, ckpt_path=(sys.argv[3:] or [None])[0])
"""


def test_a_lightning_callbacks_lost_count_gets_lightnings_own_remedy(harness):
    (harness.folder / "train.py").write_text(LIGHTNING)
    trainer = harness.folder / "trainer.toml"
    trainer.write_text(
        "train = 'python train.py {out} {total}'\nresume = 'python train.py {out} {total} {checkpoint}'\n"
        "checkpoint = '{out}/step={step}.ckpt'\ntotal = 12\n"
    )
    report = harness.run(trainer, "restart/cuts", "--only", "*compile=false", "--cuts", "6", "--fast")
    # Lightning loses its data position too.
    [cause] = [each for each in report["causes"] if each["component"] != "data"]
    assert cause["key"].endswith(".batches") and cause["verified"]
    assert "the callback's state_dict()" in cause["remedy"]
