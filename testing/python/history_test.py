"""The family `history` on Trainer and Lightning, with and without the fixes of docs/test-preemption.md."""

import pytest
from conftest import FULL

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
