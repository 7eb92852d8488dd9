"""`ckptcheck check` on scripts with several kinds of checkpoint, files in a save, or optimizers."""

import pytest
from conftest import FULL, PARTS, causes

pytestmark = FULL


def is_exact(project, *resume, first=()):
    """Whether a plain resume ends as a plain unbroken run does."""
    whole = project.plain(*first).stdout
    resumed = project.plain(*first, *resume).stdout
    for file in project.folder.rglob("*.pt"):
        file.unlink()
    return resumed == whole


@pytest.mark.parametrize("fault", ["", "torch.rand(1); "], ids=["exact", "wrong"])
def test_every_series_that_the_resume_accepts_is_cut(project, fault):
    other = f"rng = torch.get_rng_state(); {fault}save(f'epoch_{{step // 5}}.pt'); torch.set_rng_state(rng)"
    project.write(
        every=1, steps=16, save=f"step % 2 or save(f'step_{{step}}.pt')\n        if step % 5 == 0: {other}"
    )
    assert is_exact(project, "--resume", "step_6.pt") and is_exact(project, "--resume", "epoch_1.pt") == (
        not fault
    )
    report = project.check()
    assert report["discovered"]["other_checkpoints"] == ["epoch_{number}.pt"]
    assert (report["status"], causes(report)) == (("FAIL", [("rng", True)]) if fault else ("PASS", []))


def test_a_copy_and_an_export_are_not_cut_and_a_best_checkpoint_is_not_covered(project):
    saves = "save(f'{step}.pt'); save('last.pt'); step > 6 or save('best.pt'); "
    saves += "torch.save(torch.load('last.pt') | dict(optimizer=None), f'weights_{step}.pt')"
    script = project.write(save=saves).folder / "train.py"
    script.write_text(
        script.read_text().replace("; optimizer.load", "; saved['optimizer'] and optimizer.load")
    )
    report = project.check()
    assert (report["status"], report["discovered"]["other_checkpoints"]) == ("PASS", [])
    assert [each for each in report["not_covered"] if "resume from" in each] == ["A resume from best.pt."]


TWO_STAGES = """import argparse, os, torch
parser = argparse.ArgumentParser()
parser.add_argument("--resume"); parser.add_argument("--auto", action="store_true")
parser.add_argument("--steps", type=int, default=20)
args = parser.parse_args()
if args.auto: args.resume = next(filter(os.path.exists, ["finetune.pt", "pretrain.pt"]), None)
saved = torch.load(args.resume) if args.resume else dict(stage=-1)
torch.manual_seed(0)
model, rows = torch.nn.Linear(4, 1), torch.randn(12, 4)
for stage, (name, steps) in enumerate([("pretrain", 12), ("finetune", args.steps - 12)]):
    if stage < saved["stage"]: continue
    optimizer, start = torch.optim.Adam(model.parameters(), 0.1 / (1 + stage)), 0
    if stage == saved["stage"]:
        model.load_state_dict(saved["model"]); start = saved["step"]
        if stage == 0 or {loads}: optimizer.load_state_dict(saved["optimizer"])
    for step in range(start, steps):
        optimizer.zero_grad(); (model(rows[step]) - stage).square().sum().backward(); optimizer.step()
        if step % 2:
            state = dict(model=model.state_dict(), optimizer=optimizer.state_dict())
            torch.save(state | dict(stage=stage, step=step + 1), name + ".pt")
print(model.weight.tolist())
"""


@pytest.mark.parametrize(("loads", "flags"), [(True, "--auto"), (False, "--auto"), (False, "")])
def test_a_second_stage_with_its_own_checkpoint_is_cut_too(project, loads, flags):
    (project.folder / "train.py").write_text(TWO_STAGES.format(loads=loads))
    whole = project.plain().stdout
    project.plain("--steps", "16")
    assert (project.plain("--resume", "finetune.pt").stdout == whole) == loads
    report = project.check(command=f"python train.py {flags}")
    assert (report["status"], causes(report)) == (("PASS", []) if loads else ("FAIL", [("optimizer", True)]))


def test_a_second_stage_whose_own_resume_crashes_does_not_pass(project):
    (project.folder / "train.py").write_text(TWO_STAGES.format(loads="saved['missing']"))
    report = project.check(command="python train.py --auto")
    assert report["status"] == "FAIL" and report["discovered"]["other_checkpoints"] == ["finetune.pt"]


GAN = """import argparse, torch
parser = argparse.ArgumentParser()
parser.add_argument("--resume_g"); parser.add_argument("--resume_d")
args = parser.parse_args()
torch.manual_seed(0)
g, d, real, start = torch.nn.Linear(4, 4), torch.nn.Linear(4, {outputs}), torch.randn(8, 4), 0
nets = dict(g=(g, torch.optim.Adam(g.parameters(), 0.01)), d=(d, torch.optim.Adam(d.parameters(), 0.01)))
for name, (net, optimizer) in nets.items():
    if path := getattr(args, "resume_" + name):
        weights, moments, start = torch.load(path)
        optimizer.load_state_dict(moments)
        if name in {loaded!r}: net.load_state_dict(weights)
for step in range(start, 8):
    for name, sign in (("g", 1), ("d", -1)):
        nets[name][1].zero_grad(); (sign * (d(real[step]) - d(g(-real[step]))).sum()).backward()
        nets[name][1].step()
    for name, (net, optimizer) in nets.items():
        torch.save((net.state_dict(), optimizer.state_dict(), step + 1), f"{{name}}_{{step + 1:03}}.pt")
print(g.weight.tolist(), d.weight.tolist())
"""


@pytest.mark.parametrize(("outputs", "loaded"), [(1, "gd"), (4, "gd"), (1, "g")])
def test_each_file_of_a_save_is_given_to_its_own_option(project, outputs, loaded):
    (project.folder / "train.py").write_text(GAN.format(outputs=outputs, loaded=loaded))
    assert is_exact(project, "--resume_g", "g_004.pt", "--resume_d", "d_004.pt") == (loaded == "gd")
    report = project.check()
    assert report["discovered"]["resume"].count("--resume_") == 2
    assert [each["component"] for each in report["causes"]] == ([] if loaded == "gd" else ["weights"])


def test_a_switch_that_loads_the_optimizer_is_part_of_the_resume(project):
    project.write(
        options=PARTS["options"] + "; parser.add_argument('--load-optimizer', action='store_true')",
        restore=PARTS["restore"] + "; args.load_optimizer or optimizer.state.clear()",
    )
    report = project.check()
    assert (report["status"], report["discovered"]["resume"]) == (
        "PASS",
        "--resume {checkpoint} --load-optimizer",
    )


TWO_FILES = {
    "options": PARTS["options"] + "; parser.add_argument('--resume-state')",
    "restore": "args.resume_state and load_state(*torch.load(args.resume_state))",
    "save": "save('last.pt'); torch.save((step, torch.get_rng_state()), 'state.pt')",
    "resume": "def load_state(saved, rng): global step; step = saved; torch.set_rng_state(rng)\n"
    + PARTS["resume"],
}


def test_a_second_file_may_hold_only_the_step_and_the_rng(project):
    report = project.write(**TWO_FILES).check()
    assert report["status"] == "PASS" and "--resume-state" in report["discovered"]["resume"]


def test_an_exact_option_does_not_excuse_a_lossy_automatic_resume(project):
    automatic = "\nelif os.path.exists('last.pt'): load('last.pt'); step = torch.load('state.pt')[0]; "
    project.write(**TWO_FILES | {"resume": TWO_FILES["resume"] + automatic + "optimizer.state.clear()"})
    report = project.check()
    assert (report["status"], report["discovered"]["resume"]) == ("FAIL", "the same command")


NUMBERED = {"save": "save(f'epoch_{step // 3 - 1}.pt')"}


@pytest.mark.parametrize("steps", [12, 10**6])
def test_a_start_epoch_is_the_one_after_the_saved_one(project, steps):
    project.write(
        **NUMBERED,
        steps=steps,
        options=PARTS["options"] + "; parser.add_argument('--start-epoch', type=int, default=0)",
        restore="torch.set_rng_state(saved['rng'])",
        resume=PARTS["resume"] + "\nstep = 3 * args.start_epoch",
        seed=PARTS["seed"] + "; epoch = 0",
    )
    script = project.folder / "train.py"
    script.write_text(script.read_text().replace("    x = ", "    epoch = step // 3\n    x = "))
    assert is_exact(project, "--resume", "epoch_1.pt", "--start-epoch", "2", first=["--steps", "12"])
    assert project.discover()["discovered"]["resume"] == "--resume {checkpoint} --start-epoch {next_number}"


@pytest.mark.parametrize(
    ("name", "default", "loads", "value"),
    [
        ("load_epoch", -1, "args.load_epoch >= 0: load(f'epoch_{args.load_epoch}.pt')", "{number}"),
        ("load_epoch", None, "args.load_epoch is not None: load(f'epoch_{args.load_epoch}.pt')", "{number}"),
        ("epoch", 0, "args.epoch: load(f'epoch_{args.epoch - 1}.pt')", "{next_number}"),
    ],
)
def test_an_option_may_choose_the_checkpoint_by_its_number(project, name, default, loads, value):
    options = f"parser.add_argument('--{name}', type=int, default={default})"
    report = project.write(**NUMBERED, options=options, resume=f"if {loads}").check()
    assert (report["status"], report["discovered"]["resume"]) == ("PASS", f"--{name} {value}")


def test_an_optimizer_file_in_the_project_does_not_make_the_project_a_checkpoint(project):
    report = project.write(
        options="",
        resume="if os.path.exists('model.pt'): load('model.pt'); "
        "optimizer.load_state_dict(torch.load('optimizer.pt'))",
        save="save('model.pt'); torch.save(optimizer.state_dict(), 'optimizer.pt')",
    ).check()
    assert report["status"] == "PASS"


@pytest.mark.parametrize("name", ["best.pt", "samples.pt"])
def test_frequent_saves_of_something_else_do_not_end_the_watch(project, name):
    other = f"time.sleep(0.2); torch.save(model.state_dict(), {name!r})"
    project.write(
        steps=10**6,
        every=20,
        save=f"step % 800 or (save('last.pt'), time.sleep(0.3))\n        if step < 800: {other}",
    )
    assert project.discover()["discovered"]["checkpoint"] == "last.pt"


PROBE = """
def probe():
    head = torch.nn.utils.skip_init(torch.nn.Linear, 4, 1, bias=False); torch.nn.init.ones_(head.weight)
    fit = make(head)
    for _ in range(4): fit.zero_grad(); head(model.weight.detach()).square().sum().backward(); fit.step()
    {effect}
def make(net): return torch.optim.Adam(net.parameters(), 0.01)
optimizer = make(model)
"""


@pytest.mark.parametrize("effect", ["", "torch.rand(1)"], ids=["harmless", "draws"])
def test_the_steps_of_a_linear_probe_after_each_save_are_not_the_trainings(project, effect):
    project.write(resume=PROBE.format(effect=effect) + PARTS["resume"], save="save(f'{step}.pt'); probe()")
    assert is_exact(project, "--resume", "6.pt") == (not effect)
    report = project.check()
    assert (report["discovered"]["side_optimizers"], report["discovered"]["total"]) == (
        ["fit = make(head)"],
        12,
    )
    assert (report["status"], causes(report)) == (("FAIL", [("rng", True)]) if effect else ("PASS", []))
