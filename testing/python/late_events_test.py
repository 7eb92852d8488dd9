"""`check` on scripts whose state first changes long after the steps that it watches.

Killed plain runs, which do not pause between their steps, give the truth.
"""

import pytest
from conftest import FULL

HEAD = """import argparse, os, pickle, time
parser = argparse.ArgumentParser()
parser.add_argument('--epochs', type=int, default=700); parser.add_argument('--resume')
parser.add_argument('--milestones', type=int, nargs='+', default=[500, 600])
args = parser.parse_args()
os.makedirs('out', exist_ok=True)
def end_epoch(epoch):
    if epoch + 1 == int(os.environ.get('LAST', 0)): os._exit(0)
    if epoch < 150: time.sleep(float(os.environ.get('PAUSE', 0)))
"""
NUMPY = """import numpy as np
rng, w, rate, start = np.random.default_rng(0), np.zeros(4), 0.01, 0
if args.resume:
    rng, w, start = pickle.load(open(args.resume, 'rb'))
    {on_resume}
for epoch in range(start, args.epochs):
    {in_epoch}
    x = rng.normal(size=4)
    w = w - rate * (w @ x - rng.normal()) * x
    with open('out/ckpt', 'wb') as file: pickle.dump((rng, w, epoch + 1), file)
    end_epoch(epoch)
np.save('out/final.npy', w)
"""
TORCH = """import copy, numpy, torch
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh(), torch.nn.Linear(4, 1))
model[0].requires_grad_(False)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
state, start = dict(lr=0.01), 0
def set_rate(rate):
    for group in optimizer.param_groups: group['lr'] = rate
def adjust(epoch):
    {in_epoch}
if args.resume:
    saved = torch.load(args.resume)
    model.load_state_dict(saved['model']); optimizer.load_state_dict(saved['optimizer'])
    torch.set_rng_state(saved['rng']); start = saved['epoch']
    {on_resume}
for epoch in range(start, args.epochs):
    for batch in range(2):
        if batch == 0: adjust(epoch)
        optimizer.zero_grad()
        (model(torch.randn(8, 4)) - torch.randn(8, 1)).square().mean().backward()
        optimizer.step()
    torch.save(dict(model=model.state_dict(), optimizer=optimizer.state_dict(), rng=torch.get_rng_state(),
                    epoch=epoch + 1), 'out/ckpt')
    end_epoch(epoch)
numpy.save('out/final.npy', torch.nn.utils.parameters_to_vector(model.parameters()).detach().numpy())
"""
DECAY = "if epoch in args.milestones: rate *= 0.5"
REPLAY = "rate *= 0.5 ** sum(start > each for each in args.milestones)"
UNFREEZE = "if epoch == 500: model[0].requires_grad_(True)"
TWO_DECAYS = "if epoch in args.milestones: state['lr'] *= 0.5; set_rate(state['lr'])"
HALVE = "if (epoch + 1) % 500 == 0: set_rate(optimizer.param_groups[0]['lr'] / 2)"
# Only a head start makes this differ, since the resume draws for steps that the unbroken run then skips.
REDRAW = "; rng = np.random.default_rng(0); rng.normal(size=5 * start)"


def is_exact(project):
    ends = project.final_weights
    return ends(([], {})) == ends(([], {"LAST": "550"}), (["--resume", "out/ckpt"], {}))


@pytest.mark.parametrize(
    ("script", "in_epoch", "on_resume", "lost"),
    [
        (NUMPY, DECAY, "pass", "rate"),
        *(
            pytest.param(*each, marks=FULL)
            for each in [
                (NUMPY, DECAY, REPLAY, None),
                (NUMPY, DECAY, REPLAY + REDRAW, None),
                (TORCH, UNFREEZE, "pass", "requires_grad"),
                (TORCH, UNFREEZE, "model[0].requires_grad_(start > 500)", None),
                (TORCH, TWO_DECAYS, "pass", "state"),
                (TORCH, HALVE, "set_rate(0.01)", "schedule"),
                (TORCH, HALVE, "pass", None),
            ]
        ),
    ],
    ids=lambda value: {NUMPY: "numpy", TORCH: "torch"}.get(value, ""),
)
def test_a_resume_after_a_far_branch_is_judged(project, script, in_epoch, on_resume, lost):
    (project.folder / "train.py").write_text(HEAD + script.format(in_epoch=in_epoch, on_resume=on_resume))
    assert is_exact(project) == (lost is None)
    report = project.check("--budget", "300", PAUSE="0.04")
    assert report["status"] == ("FAIL" if lost else "PASS")
    assert report["discovered"]["total"] < 400
    for cause in report["causes"]:
        assert lost in cause["key"] + cause["component"] and cause["verified"]
        assert "after the branch at train.py:" in cause["message"]


FLAT_THEN_DECAY = "length = args.epochs - {}; rate = 0.01 * min(1, max(0, (length - epoch) / 400))"


@FULL
@pytest.mark.parametrize(("less", "is_right"), [("start", False), ("0 * start", True)])
def test_a_last_phase_that_counts_from_the_resume_is_found_without_a_branch(project, less, is_right):
    script = HEAD + NUMPY.format(in_epoch=FLAT_THEN_DECAY.format(less), on_resume="pass")
    (project.folder / "train.py").write_text(script.replace("default=700", "default=4000"))
    assert is_exact(project) == is_right
    report = project.check("--budget", "300", PAUSE="0.04")
    assert report["status"] == ("PASS" if is_right else "FAIL")
    assert all(cause["key"] in ("start", "length") and cause["verified"] for cause in report["causes"])


@FULL
@pytest.mark.parametrize(("load", "is_right"), [("deque(seen)", False), ("deque(seen, 560)", True)])
def test_a_deque_that_is_loaded_without_its_maxlen_is_the_cause(project, load, is_right):
    script = NUMPY.format(
        in_epoch="seen.append(rng.normal()); rate = 0.01 + abs(seen[0]) / 100", on_resume=f"seen = {load}"
    )
    script = script.replace("rng, w, start = p", "seen, rng, w, start = p").replace(
        "((rng,", "((list(seen), rng,"
    )
    script = HEAD + "from collections import deque\nseen = deque(maxlen=560)\n" + script
    (project.folder / "train.py").write_text(script)
    assert is_exact(project) == is_right
    report = project.check("--budget", "300", PAUSE="0.04")
    assert report["status"] == ("PASS" if is_right else "FAIL")
    assert [(each["key"], each["verified"]) for each in report["causes"]] == [("seen.maxlen", True)] * (
        not is_right
    )
