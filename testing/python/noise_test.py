"""`rtol = "auto"`, on scripts that do not repeat themselves: docs/verdicts.md."""

import shutil

import pytest
from conftest import FULL, TRAINERS, causes, outcome


def judged(harness, flags, more=""):
    trainer = harness.trainer("noisy_numpy", flags, more=f'rtol = "auto"\n{more}')
    trainer.write_text(trainer.read_text().replace("last.pt", "last"))
    [case] = harness.cuts(trainer, "7")
    return case


@pytest.mark.parametrize(
    ("bug", "expected"), [("", "PASS"), ("--bug optimizer", "FAIL other"), ("--bug unseeded", "INCONCLUSIVE")]
)
def test_without_the_probe_the_distances_decide(harness, bug, expected):
    case = judged(harness, bug, "probe = false")
    assert outcome(case) == expected
    assert (0 < case["noise"]["state"]["controls"] < 1e-5) == (expected != "INCONCLUSIVE")


def test_live_tensors_that_were_restored_exactly_need_no_longer_run(harness):
    case = judged(harness, "")
    assert case["status"] == "PASS"
    evidence = {each["key"]: each["evidence"] for each in case["dispositions"]}
    assert "the bits that were saved" in evidence["moments.m/head"]


def test_a_live_tensor_is_followed_through_a_run_that_the_harness_ends_between_two_cuts(harness):
    trainer = harness.trainer("torch_device", "--noisy --save-every 1", more='rtol = "auto"', stop="")
    trainer.write_text(trainer.read_text().replace("metrics =", "# metrics ="))
    [case] = harness.run(trainer, "restart/resume_of_a_resume", "--only", "*second_cut=3", "--fast")["cases"]
    assert case["status"] == "PASS"
    evidence = {each["key"]: each["evidence"] for each in case["dispositions"]}
    assert "the bits that were saved" in evidence["drift"]


@FULL
@pytest.mark.parametrize(
    ("bug", "key"), [("first_moment", "moments.m/head"), ("best", "best"), ("target", "target")]
)
def test_lost_state_is_found_although_it_is_noisy_itself(harness, bug, key):
    case = judged(harness, f"--bug {bug}")
    assert (case["status"], case["findings"][0]["key"]) == ("FAIL", key)
    assert case["findings"][0]["verified"]


@FULL
def test_a_check_measures_the_noise_and_its_trainer_file_keeps_that(project):
    shutil.copy(TRAINERS / "torch_device.py", project.folder / "train.py")
    command = "python train.py --total 9 --save-every 3 --noisy"
    written = project.folder.parent / "trainer.toml"
    report = project.check("--write", written, command=command)
    assert report["status"] == "PASS" and report["discovered"]["seeds_itself"]
    for case in report["cases"]:
        evidence = {each["key"]: each["evidence"] for each in case["dispositions"]}
        assert "noise" in case and "the bits that were saved" in evidence["drift"]
    assert '\nrtol = "auto"\n' in written.read_text()
    assert causes(project.check(command=command + " --omit optimizer")) == [("optimizer", True)]


JITTERS = """import argparse, os, pickle
import numpy as np
parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=12)
parser.add_argument("--resume")
args = parser.parse_args()
x, w, step, first = np.linspace(0, 1, 8), np.zeros(8), 0, True
def load():
    with open(args.resume, "rb") as file: return pickle.load(file)
if args.resume: {saved} = load()
while step < args.steps:
    gradient = (w - np.sin(x + step / 9)) * (1 + 1e-9 * np.frombuffer(os.urandom(8), np.uint8))
    w = w - 0.05 * gradient
    average = w if first else 0.99 * average + 0.01 * w
    first = False
    step += 1
    if step % 100 == 0: w = average
    if step % 6 == 0:
        with open(f"{{step}}.pkl", "wb") as file: pickle.dump(({saved}), file)
print(w.sum())
"""


@FULL
@pytest.mark.parametrize("saved", ["w, step, first, average", "w, step"])
def test_an_average_that_the_first_step_makes_must_be_saved_under_noise(project, saved):
    (project.folder / "train.py").write_text(JITTERS.format(saved=saved))
    report = project.check()
    whole, resumed = (float(project.plain("--steps", "102", *w).stdout) for w in ([], ["--resume", "6.pkl"]))
    is_exact = abs(whole - resumed) < 1e-5
    assert is_exact == ("average" in saved)
    assert report["status"] == ("PASS" if is_exact else "FAIL")
    assert {each["key"] for each in report["causes"]} == (set() if is_exact else {"average", "first"})


# At --rare-at, one run alone, and no control, has an event that the noise could bring about in any of them.
RARE_EVENT = """import argparse, json, os, pickle
import numpy as np
parser = argparse.ArgumentParser()
for flag in ("--out", "--resume", "--once"): parser.add_argument(flag)
for flag in ("--total", "--stop", "--rare-at"): parser.add_argument(flag, type=int)
args = parser.parse_args()
os.makedirs(args.out, exist_ok=True)
x, w, step, improved = np.linspace(0, 1, 8), np.zeros(8), 0, 0
if args.resume:
    with open(args.resume, "rb") as file: w, step, improved = pickle.load(file)
def is_rare():
    is_a_control = args.stop == args.total and not args.resume
    if step != args.rare_at or is_a_control or os.listdir(args.once): return False
    os.mkdir(args.once + "/happened")
    return True
while step < args.stop:
    gradient = (w - np.sin(x + step / 9)) * (1 + 1e-9 * np.frombuffer(os.urandom(8), np.uint8))
    w = w - 0.05 * gradient
    step += 1
    with open(args.out + "/metrics.jsonl", "a") as file:
        print(json.dumps({"step": step, "loss": gradient @ gradient}), file=file)
    if step < 3 or is_rare():
        improved += 1
        np.save(args.out + "/best.npy", w)
with open(args.out + "/last.pkl", "wb") as file: pickle.dump((w, step, improved), file)
"""


@FULL
@pytest.mark.parametrize("step", [4, 10])
def test_a_rare_event_on_either_side_of_the_cut_is_no_fault_of_the_resume(harness, tmp_path, step):
    script, once = tmp_path / "train.py", tmp_path / "once"
    script.write_text(RARE_EVENT)
    once.mkdir()
    more = f'rtol = "auto"\nwritable = ["{once}"]'
    trainer = harness.trainer(script, f"--rare-at {step} --once {once}", more=more)
    trainer.write_text(trainer.read_text().replace("last.pt", "last.pkl"))
    [case] = harness.cuts(trainer, "7")
    assert (once / "happened").exists()
    assert (case["status"], case["findings"][0]["code"]) == ("INCONCLUSIVE", "beyond_noise")
