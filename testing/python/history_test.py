"""The family `history` on plain PyTorch, and on Trainer and Lightning with and without the manual's fixes."""

import pytest
from conftest import FULL, PYTHON

pytestmark = FULL

OPTIONS = """[options]
save_every = "--save-every {value}"
keep_last = "--keep-last {value}"
batch_size = "--batch-size {value}"
other_data = "--data-seed 2"
"""
SCRIPTS = {
    "hf_trainer": ("--save-every 3", "checkpoint-{step}"),
    "lightning_trainer": ("--fix rng+data --save numbered", "step={step}.ckpt"),
}


def case_of(harness, script, case, more_flags=""):
    flags, checkpoint = SCRIPTS[script]
    file = harness.trainer(script, f"{flags} {more_flags}", more=OPTIONS, stop="")
    file.write_text(file.read_text().replace("last.ckpt", checkpoint))
    [result] = harness.run(file, f"history/{case}", "--fast")["cases"]
    return result


@pytest.mark.parametrize(
    ("script", "case", "code"),
    [
        ("hf_trainer", "new_batch_size", "values_mixed"),
        ("hf_trainer", "other_data", "data_changed"),
        ("lightning_trainer", "new_batch_size", "values_mixed"),
        ("lightning_trainer", "moved_folder", None),
    ],
)
def test_a_frameworks_fault_fails_and_its_fix_passes(harness, script, case, code):
    result = case_of(harness, script, case)
    assert result["status"] == "FAIL" and code in (None, result["findings"][0]["code"])
    assert case_of(harness, script, case, "--guard")["status"] == "PASS"


SCHEDULED = """import os, sys, torch
out, total, stop, way = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
lr = float(sys.argv[5]) if len(sys.argv) > 5 else 0.01
torch.manual_seed(0)
x, model = torch.randn(8, 5), torch.nn.Linear(5, 1)
bias = dict(params=[model.bias], lr=0.02 if way == "own_rate" else lr)
optimizer = torch.optim.SGD([dict(params=[model.weight]), bias], lr, momentum=0.9)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, total)
step = 0
if os.path.exists(out + "/last.pt"):
    weights, moments, schedule, step = torch.load(out + "/last.pt")
    model.load_state_dict(weights)
    if way == "replays":
        for _ in range(step):
            scheduler.step()
        moments["param_groups"] = optimizer.state_dict()["param_groups"]
    optimizer.load_state_dict(moments)
    if way != "replays":
        scheduler.load_state_dict(schedule)
        optimizer.param_groups[0]["lr"] *= lr / scheduler.base_lrs[0]
        scheduler.base_lrs[0] = lr
while step < stop:
    optimizer.zero_grad()
    model(x).pow(2).mean().backward()
    optimizer.step()
    scheduler.step()
    step += 1
torch.save((model.state_dict(), optimizer.state_dict(), scheduler.state_dict(), step), out + "/last.pt")
"""


@pytest.mark.parametrize(
    ("case", "way", "complaint"),
    [
        ("new_learning_rate", "first_group", "rate/SGD/0 has the new learning rate"),
        ("new_learning_rate", "own_rate", None),
        ("new_learning_rate", "replays", None),
        ("longer_total", "first_group", "CosineAnnealingLR/T_max is 12 instead of 16"),
        ("longer_total", "replays", None),
    ],
)
def test_a_changed_flag_must_reach_all_that_it_reaches_in_a_fresh_run(harness, case, way, complaint):
    (harness.folder / "train.py").write_text(SCHEDULED)
    command = f"{PYTHON} train.py {{out}} {{total}} {{stop}} {way}"
    file = harness.folder / "trainer.toml"
    file.write_text(
        f"train = '{command}'\nresume = '{command}'\ncheckpoint = '{{out}}/last.pt'\ntotal = 12\n"
        "options.lr = '{value}'\n"
    )
    [result] = harness.run(file, f"history/{case}", "--fast")["cases"]
    assert result["status"] == ("FAIL" if complaint else "PASS")
    assert complaint is None or complaint in result["findings"][0]["message"]
