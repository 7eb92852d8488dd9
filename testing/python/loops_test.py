"""`check` on NumPy scripts whose loops save in different places. Killed plain runs give the truth."""

import pytest
from conftest import FULL

SCRIPT = """import argparse, glob, os, pickle, time
import numpy as np
parser = argparse.ArgumentParser()
parser.add_argument('--epochs', type=int, default={epochs}); parser.add_argument('--resume')
args = parser.parse_args()
os.makedirs('out', exist_ok=True)
rng, w, m, rate, step = np.random.default_rng(0), np.zeros(4), np.zeros(4), 0.01, 0
def train(shift=0):
    global w, m, step
    x = rng.normal(size=4) + shift
    m = 0.9 * m + (w @ x - x.sum()) * x
    w, step = w - rate * m, step + 1
def save(name='ckpt'):
    for attempt in range(3):
        with open(f'out/{{name}}.pkl', 'wb') as file: pickle.dump((rng, w, m, step), file)
        break
    if step >= int(os.environ.get('LAST', 10**9)): os._exit(0)
def load(path):
    global rng, w, m, step
    if path: rng, w, m, step = pickle.load(open(path, 'rb'))
load({checkpoint})
{loop}
np.save('out/final.npy', w)
"""
INNER = """for epoch in range(step // 4, args.epochs):
    for batch in range({}, 4):
        {}
        train(batch)
        if step % 3 == 0: save()"""
TWO_LOOPS = """while step < 4:
    train(); save()
if {}: m = np.zeros(4)
while step < args.epochs:
    train(1); save()"""
DECAY = """while step < args.epochs:
    {}
    train()
    if step % {} == 0: save()"""
FIRST = """while step < args.epochs:
    if step and step % 3 == 0: save()
    train()
    print(step, {})"""
CACHE = """for part in range(20):
    np.save(f'out/part{part}.npy', np.ones(3))
while step < args.epochs:
    train(); save()"""
UNEVEN = """start, m = step, np.zeros(4)
while step < args.epochs:
    train()
    if (step - start) % 5 == 3: save()"""
CLOCK = """rate = 0.002
def main():
    last = time.time()
    while step < args.epochs:
        train(1); time.sleep(0.002)
        if time.time() - last > 0.015: save(); last = time.time()
main()"""


def write(project, loop, epochs=12, checkpoint="args.resume"):
    (project.folder / "train.py").write_text(SCRIPT.format(loop=loop, epochs=epochs, checkpoint=checkpoint))


def is_exact(project, cut):
    ends = project.final_weights
    return ends(([], {})) == ends(([], {"LAST": str(cut)}), (["--resume", "out/ckpt.pkl"], {}))


@pytest.mark.parametrize(
    ("loop", "epochs", "cut", "steps", "status"),
    [
        (INNER.format(0, "pass"), 3, 3, 12, "FAIL"),
        (INNER.format(0, "if batch < step % 4: continue"), 3, 3, 12, "PASS"),
        (FIRST.format("rate"), 12, 3, 12, "PASS"),
        (DECAY.format("if step == 6: rate /= 9", 5), 13, 10, 13, "FAIL"),
        *(
            pytest.param(*each, marks=FULL)
            for each in [
                (INNER.format("step % 4", "pass"), 3, 3, 12, "PASS"),
                (FIRST.format("args.resume and rng.random()"), 12, 3, 12, "FAIL"),
                (DECAY.format("rate = 0.01 if step < 6 else 0.001", 5), 13, 10, 13, "PASS"),
                (TWO_LOOPS.format("step == 4"), 12, 8, 12, "PASS"),
                (TWO_LOOPS.format(True), 12, 8, 12, "FAIL"),
                (CACHE, 12, 3, 12, "PASS"),
                (CLOCK, 60, 3, 60, "PASS"),
            ]
        ),
    ],
    ids=lambda value: value if str(value).isupper() else "",
)
def test_the_steps_are_counted_and_cut_wherever_it_saves(project, loop, epochs, cut, steps, status):
    write(project, loop, epochs)
    assert is_exact(project, cut) == (status == "PASS")
    report = project.check()
    assert (report["status"], report["discovered"]["total"]) == (status, steps)
    assert report["discovered"]["seeds_itself"] is None


@FULL
def test_a_resume_that_repeats_a_step_is_not_taken_for_one_that_saves_first(project):
    head = "for turn in range(max(step - 1, 0), args.epochs):"
    loop = "\n    ".join([head, "train()", "save()", "size = w @ w", "print(size)"])
    write(project, loop)
    assert not is_exact(project, 3)
    report = project.check()
    assert report["status"] == "FAIL"
    assert "It made 2 steps, where 1 remained." in str(report["cases"])


@FULL
def test_a_constant_that_is_exported_at_the_end_does_not_stand_for_the_weights(project):
    write(project, UNEVEN, 20)
    assert not is_exact(project, 3)
    script = project.folder / "train.py"
    script.write_text(script.read_text().replace("final.npy', w", "final.npy', np.ones(4)"))
    assert project.check()["status"] == "FAIL"


@FULL
def test_a_run_that_is_ended_early_is_also_cut_as_late_as_it_was_watched(project):
    write(project, DECAY.format("time.sleep(0.01); rate /= 9 if step == 250 else 1", 20), 300)
    assert is_exact(project, 240)
    assert not is_exact(project, 260)
    report = project.check(command="python train.py --epochs 1000000")
    assert [case["name"] for case in report["cases"] if case["status"] == "FAIL"] == ["check/farthest"]
    assert [(cause["key"], cause["verified"]) for cause in report["causes"]] == [("rate", True)]


@pytest.mark.parametrize(("digits", "status"), [(1, "FAIL"), pytest.param(3, "PASS", marks=FULL)])
def test_a_script_that_sorts_its_checkpoints_as_text_is_told_so(project, digits, status):
    loop = f"while step < args.epochs:\n    train(); save(f'ckpt_{{step:0{digits}}}')"
    write(project, loop, checkpoint="max(glob.glob('out/ckpt_*'), default=None)")
    report = project.check()
    assert report["status"] == status
    if status == "FAIL":
        [cause] = report["causes"]
        assert "but read the older out/ckpt_9.pkl" in cause["message"]


@FULL
def test_a_pin_finds_both_of_its_loops_again_after_an_edit(project):
    write(project, TWO_LOOPS.format("step == 4"))
    pin = project.folder.parent / "pin"
    assert project.answer("pin", pin)["status"] == "PASS"
    script = project.folder / "train.py"
    script.write_text("# A new first line.\n" + script.read_text())
    assert project.call("run", "upgrade", "--pinned", pin).returncode == 0
