"""`ckptcheck check` on scripts whose optimizers come and go, or lie inside a wrapper."""

import pytest
from conftest import FULL, causes

pytestmark = FULL

HEAD = """import argparse, copy, torch
from torch import nn
parser = argparse.ArgumentParser()
parser.add_argument("--resume")
parser.add_argument("--rounds", type=int, default=9)
args = parser.parse_args()
torch.manual_seed(0)
saved = torch.load(args.resume) if args.resume else None
def fit(net, optimizer, steps=2, encode=lambda x: x):
    for _ in range(steps):
        x = torch.randn(8, 4)
        optimizer.zero_grad(); (net(encode(x)) - x).square().mean().backward(); optimizer.step()
def save(done, **parts):
    states = {name: part.state_dict() for name, part in parts.items()}
    torch.save(states | dict(done=done, rng=torch.get_rng_state()), f"{done}.pt")
def load(**parts):
    for name, part in parts.items(): part.load_state_dict(saved[name])
    torch.set_rng_state(saved["rng"])
start = saved["done"] if saved else 0
"""

STAGES = """
body, model = nn.Sequential(nn.Linear(4, 9), nn.Linear(9, 4)), nn.Linear(4, 4)
if saved: load(body=body, model=model)
if {makes_the_first}: early = torch.optim.Adam(body.parameters(), 0.1)
if 0 < start < 3: load(optimizer=early)
for done in range(start, 3):
    fit(body, early); save(done + 1, body=body, model=model, optimizer=early)
late = torch.optim.Adam(model.parameters(), 0.01)
if start > 3 and KEEPS: load(optimizer=late)
for done in range(max(start, 3), args.rounds):
    fit(model, late, encode=lambda x: body(x).detach())
    save(done + 1, body=body, model=model, optimizer=late)
"""

FOLDS = """
for fold in range(start // 3, args.rounds // 3):
    model = nn.Linear(4, 4); optimizer = torch.optim.Adam(model.parameters(), 0.01)
    if start > 3 * fold: load(model=model, **dict(optimizer=optimizer) if KEEPS else {})
    else: torch.manual_seed(fold); model.reset_parameters()
    for done in range(max(start, 3 * fold), 3 * fold + 3):
        fit(model, optimizer); save(done + 1, model=model, optimizer=optimizer)
    score = model(torch.ones(4)).sum().item()
"""

CLIENTS = """
model = nn.Linear(4, 4); server = torch.optim.Adam(model.parameters(), 0.01)
if saved: load(model=model, **dict(optimizer=server) if KEEPS else {})
for done in range(start, args.rounds):
    for client in range(2):
        local = copy.deepcopy(model); own = torch.optim.SGD(local.parameters(), 0.1, momentum=0.5)
        fit(local, own)
        for p, q in zip(model.parameters(), local.parameters()):
            p.grad = (p - q).detach() + (p.grad if client else 0)
    server.step(); save(done + 1, model=model, optimizer=server)
"""

WRAPPED = """
class Wrapper(torch.optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {})
        self.inner = torch.optim.SGD(self.param_groups, 0.1, momentum=0.5)
        self.param_groups = self.inner.param_groups
model = nn.Linear(4, 4); optimizer = Wrapper(model.parameters())
if saved: load(model=model, optimizer=optimizer.inner)
if KEEPS: optimizer.param_groups = optimizer.inner.param_groups
for done in range(start, args.rounds):
    optimizer.param_groups[0]["lr"] = 0.1 if done < 7 else 0.01
    fit(model, optimizer.inner); save(done + 1, model=model, optimizer=optimizer.inner)
"""


def check(project, body, keeps):
    script = HEAD + body.replace("KEEPS", str(keeps)) + "print(model.weight.tolist())\n"
    (project.folder / "train.py").write_text(script)
    whole = project.plain().stdout
    assert all(project.plain("--resume", f"{done}.pt").stdout == whole for done in (3, 7)) == keeps
    for file in project.folder.glob("*.pt"):
        file.unlink()
    return project.check()


@pytest.mark.parametrize("makes_the_first", ["start < 3", "True"], ids=["if_needed", "always"])
def test_a_resume_into_a_later_stage_need_not_have_the_earlier_optimizer(project, makes_the_first):
    report = check(project, STAGES.format(makes_the_first=makes_the_first), keeps=True)
    assert report["discovered"]["stage_optimizers"] == ["late = torch.optim.Adam(model.parameters(), 0.01)"]
    assert report["status"] == "PASS"


@pytest.mark.parametrize("body", [FOLDS, CLIENTS], ids=["folds", "clients"])
def test_a_model_that_the_script_has_dropped_is_not_compared(project, body):
    assert check(project, body, keeps=True)["status"] == "PASS"


@pytest.mark.parametrize(
    "body", [STAGES.format(makes_the_first="start < 3"), FOLDS, CLIENTS], ids=["stages", "folds", "clients"]
)
def test_the_lost_state_of_the_optimizer_in_use_is_the_only_cause(project, body):
    report = check(project, body, keeps=False)
    assert (report["status"], causes(report)) == ("FAIL", [("optimizer", True)])


def test_a_wrapper_that_the_load_parts_from_its_optimizer_is_the_cause(project):
    report = check(project, WRAPPED, keeps=False)
    assert report["status"] == "FAIL"
    assert [(each["key"], each["verified"]) for each in report["causes"]] == [("param_groups", True)]
