"""diff --adapter on PEFT's own merges, which fixtures/make_merges.py writes: docs/prove-an-export.md."""

import json
import re
import shlex
import shutil
import subprocess

import pytest
from conftest import ENVIRONMENT, PROGRAM, PYTHON, ROOT, assert_shows, outcome

# For each scenario that is not a right merge: the status, the codes of all findings, and words of the first.
VERDICTS = {
    "never": ("FAIL", "never_merged", "4 tensors"),
    "never-small": ("FAIL", "never_merged", ""),
    "never-dora": ("FAIL", "never_merged", ""),
    "never-only_adapter": ("FAIL", "never_merged", "only an adapter"),
    "wrapped": ("FAIL", "still_wrapped", ""),
    "twice": ("FAIL", "merged_twice", "4 tensors"),
    "twice-bf16": ("FAIL", "merged_twice", "4 tensors"),
    "twice-dora": ("FAIL", "merged_twice", "4 tensors"),
    "scale-rslora": ("FAIL", "other_scale", "1.5 instead of 4.24264, ...alpha / r, as without use_rslora"),
    "scale-pattern": ("FAIL", "other_scale", "ignoring alpha_pattern"),
    "scale-alpha": ("FAIL", "other_scale", "3.25 instead of 3, ...lora_alpha = 13"),
    "scale-small": ("FAIL", "other_scale", "4 tensors ...lora_alpha = 19"),
    "scale-odd": ("FAIL", "other_scale", "about 0.73 times"),
    "scale-dora": ("FAIL", "other_scale", "lora_alpha = 24"),
    "no_magnitude": ("FAIL", "magnitude_ignored", ""),
    "transposed": ("FAIL", "transposed", "2 tensors"),
    "other_base": ("FAIL", "other_base", ""),
    "other_base-bf16": ("FAIL", "other_base", ""),
    "other_adapter": ("FAIL", "other_adapter", "4 tensors"),
    "other_adapter-bf16": ("FAIL", "other_adapter", "4 tensors"),
    "other_adapter-wider": ("FAIL", "other_adapter", "14 tensors"),
    "some_layers": ("FAIL", "partly_merged", "2 tensors"),
    "head_lost": ("FAIL", "saved_module_lost", "1 tensor"),
    "head_lost-tied": ("FAIL", "saved_module_lost", "1 tensor"),
    "biases_lost": ("FAIL", "bias_not_saved", "4 tensors"),
    "rounded": ("FAIL", "rounded", "BF16"),
    "untrained": ("INCONCLUSIVE", "adapter_is_zero", ""),
    "untrained-dora": ("INCONCLUSIVE", "adapter_is_zero", ""),
    "too_small": ("INCONCLUSIVE", "lost_in_rounding", ""),
}


def ckptcheck(folder, line):
    return subprocess.run([PROGRAM, *shlex.split(line)], cwd=folder, capture_output=True, text=True)


def report_of(folder, line="diff base merged --adapter adapter"):
    done = ckptcheck(folder, line + " --json")
    report = json.loads(done.stdout)
    assert done.returncode == ["PASS", "FAIL", "ERROR", "INCONCLUSIVE"].index(report["status"])
    return report


def check_right_merges(merges):
    right = sorted(merges.glob("right-*"))
    assert len(right) >= 80
    for folder in right:
        report = report_of(folder)
        assert report["status"] == "PASS", (folder.name, report)
        assert report["adapter"]["visible_elements"] > 0, folder.name
        assert report_of(folder, "diff base base --adapter adapter")["status"] == "FAIL", folder.name
    assert "rounding loses it in the rest" in report_of(merges / "right-small")["notes"][-1]
    assert "are one tensor" in report_of(merges / "right-tied_head")["notes"][-1]
    for line in ("run-merged --adapter run/checkpoint-3", "named-merged --adapter named/second"):
        assert report_of(merges, f"diff never/base {line}")["status"] == "PASS"


def check_wrong_merges(merges):
    for name, (status, code, words) in VERDICTS.items():
        report = report_of(merges / name)
        assert (report["status"], {each["code"] for each in report["findings"]}) == (status, {code}), name
        assert_shows(report["findings"][0]["message"], [words])
    swapped = report_of(merges / "right-lora-bf16", "diff merged base --adapter adapter")
    assert [each["code"] for each in swapped["findings"]] == ["swapped"]
    config = merges / "right-tied-f32/merged/config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"tie_word_embeddings": False}))
    assert [each["key"] for each in report_of(merges / "right-tied-f32")["findings"]] == ["lm_head.weight"]
    assert '"pissa" changes the base' in report_of(merges / "pissa")["error"]
    assert '"IA3" is not supported' in report_of(merges, "diff never/base never/base --adapter ia3")["error"]


def check_other_commands(merges):
    origin = {"folder": "", "peft_type": "LORA", "base_model": str(merges / "never/base"), "revision": None}
    for path in ("run/checkpoint-3", "never/adapter/adapter_model.safetensors"):
        assert report_of(merges, f"inspect {path}")["adapters"] == [origin]
    assert report_of(merges, "inspect named")["adapters"] == [origin | {"folder": "second"}]
    assert report_of(merges, "inspect never/base")["adapters"] == []
    assert "merge_and_unload()" in report_of(merges, "inspect wrapped.pt")["notes"][0]
    for command in ("diff", "classify"):
        for path, advice in (("run/checkpoint-3", "--adapter FOLDER"), ("wrapped.pt", "merge_and_unload()")):
            assert advice in report_of(merges, f"{command} {path} never/base")["notes"][-1]
        assert "PEFT" not in str(report_of(merges, f"{command} twice/base twice/merged")["notes"])


def check_the_page(merges):
    project = merges / "project"
    shutil.copytree(merges / "twice", project)
    (project / "merged").rename(project / "export")
    page = (ROOT / "docs/prove-an-export.md").read_text()
    (script,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    subprocess.run([PYTHON, "-c", script], cwd=project, env=ENVIRONMENT, check=True)
    statuses = []
    for block in re.findall(r"```text\n\$ ckptcheck (.*?)```", page, re.DOTALL):
        command, *lines = block.splitlines()
        done = ckptcheck(project, command)
        assert_shows(done.stdout, lines)
        statuses.append(done.returncode)
    assert statuses == [0, 0, 1]


# It is one test, since each of pytest's workers would otherwise write the merges again.
def test_every_merge_by_peft_gets_its_verdict_and_the_page_goes_as_it_is_written(tmp_path):
    merges = tmp_path / "a b é"
    subprocess.run([PYTHON, ROOT / "fixtures/make_merges.py", merges], env=ENVIRONMENT, check=True)
    check_right_merges(merges)
    check_wrong_merges(merges)
    check_other_commands(merges)
    check_the_page(merges)


@pytest.mark.full
@pytest.mark.parametrize(
    ("load", "verdict", "remedy"),
    [
        ("peft", "PASS", ""),
        ("lenient", "FAIL keys", "set_peft_model_state_dict()"),
        ("nothing", "FAIL weights", "PeftModel.from_pretrained("),
    ],
)
def test_the_remedy_for_a_lost_adapter_speaks_of_peft(harness, load, verdict, remedy):
    (case,) = harness.cuts(harness.trainer("peft_loop", f"--load {load}"), "7", "--fast")
    assert outcome(case).startswith(verdict)
    assert not remedy or remedy in case["findings"][0]["remedy"]
