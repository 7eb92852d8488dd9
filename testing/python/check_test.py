"""The verdicts of `ckptcheck check`."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import textwrap
import time
from pathlib import Path

import pytest
from conftest import (
    BY_ITSELF,
    FORGETS_RNG,
    FULL,
    PARTS,
    PROGRAM,
    ROOT,
    assert_shows,
    causes,
    contents,
)


@pytest.mark.parametrize("parts", [{}, FORGETS_RNG], ids=["exact", "forgets its RNG"])
def test_the_verdict_is_that_of_plain_runs_and_an_old_checkpoint_stays(project, parts):
    project.write(**BY_ITSELF, **parts)
    whole = project.plain().stdout
    (project.folder / "last.pt").unlink()
    project.plain("--steps", "6")
    is_exact = project.plain().stdout == whole
    assert is_exact == (not parts)

    file = project.folder.parent / "found.toml"
    report = project.check("--write", file, "--report", project.folder.parent / "report")
    assert (report["status"], causes(report)) == (("PASS", []) if is_exact else ("FAIL", [("rng", True)]))
    found = report["discovered"]
    assert (found["total"], found["saves"], found["seeds_itself"]) == (12, [3, 6, 9, 12], True)
    assert (project.folder.parent / "report/index.html").exists()
    again = project.call("run", "restart/cuts", "--cuts", "6", "--fast", "--trainer", file)
    assert again.returncode == (0 if is_exact else 1)


SCORES = {3: 5, 6: 9, 9: 8, 12: 1}
HIDDEN = {
    "a best score that is beaten later": (
        "best",
        {
            "resume": PARTS["resume"] + "\nbest = 100",
            "save": f"save('last.pt'); score = {SCORES}[step]\n"
            "        if score < best: best = score; save('best.pt')",
        },
    ),
    "an unseeded validation set": (
        "held_out",
        {
            "resume": PARTS["resume"] + "\nimport random; held_out = random.sample(range(99), 9)",
            "save": "save('last.pt'); torch.save(model(torch.tensor(held_out[:4]) / 99), 'scores.pt')",
        },
    ),
}


@FULL
@pytest.mark.parametrize("name", HIDDEN)
def test_a_loss_that_leaves_the_last_weights_equal_still_fails(project, name):
    variable, parts = HIDDEN[name]
    assert [each["key"] for each in project.write(**parts).check()["causes"]] == [variable]


@FULL
def test_a_summary_that_follows_the_export_in_main_is_no_state(project):
    script = project.write(resume=PARTS["resume"] + "\nfirst = step").folder / "train.py"
    start, loop = script.read_text().split("while ")
    loop = f"while {loop}torch.save(model.state_dict(), 'final.pt')\n"
    loop += "json.dump(dict(steps=step - first), open('results.json', 'w'))\n"
    script.write_text(f"{start}def main():\n    global step\n{textwrap.indent(loop, '    ')}main()\n")
    assert project.check()["status"] == "PASS"


@FULL
def test_a_copy_outside_the_project_is_listed_as_not_covered(project):
    copy = project.folder.parent / "copy.pt"
    report = project.write(save=f"save('last.pt'); torch.save(model.state_dict(), {str(copy)!r})").check()
    assert report["status"] == "PASS" and str(copy) in " ".join(report["not_covered"]) and not copy.exists()


WARM_UP = """before = __import__('copy').deepcopy((model.state_dict(), optimizer.state_dict()))
for _ in range(3): model(torch.ones(4)).sum().backward(); optimizer.step()
model.load_state_dict(before[0]); optimizer.load_state_dict(before[1])
"""


@FULL
@pytest.mark.parametrize("parts", [{}, FORGETS_RNG])
def test_warm_up_steps_that_are_undone_are_not_a_second_training(project, parts):
    whole = project.write(resume=WARM_UP + PARTS["resume"], **parts).plain().stdout
    project.plain("--steps", "6")
    assert (project.plain("--resume", "last.pt").stdout == whole) == (not parts)
    report = project.check()
    assert (report["status"], causes(report)) == (("FAIL", [("rng", True)]) if parts else ("PASS", []))
    assert (report["discovered"]["total"], report["discovered"]["saves"]) == (12, [3, 6, 9, 12])


LOAD_IN_PLACE = """import copy
saved = dict(model=copy.deepcopy(model.state_dict()), rng=torch.get_rng_state(), step=0)
{early}
for _ in range(7): model(torch.ones(4)).sum().backward(); optimizer.step()
{late}
model.load_state_dict(saved["model"]); torch.set_rng_state(saved["rng"]); step = saved["step"]
for index, each in enumerate(model.parameters()):
    for name, tensor in optimizer.state[each].items():
        tensor.copy_(saved["optimizer"]["state"][index][name]) if {restores} else tensor.zero_()
"""


@FULL
def test_an_experiment_moves_the_counts_only_after_the_warm_up(project):
    late = "if args.resume: saved = torch.load(args.resume)"
    project.write(
        resume=LOAD_IN_PLACE.format(early="", late=late, restores="args.resume"), steps=10**6
    ).discover()
    flags = ["--cuts", "9", "--only", "*compile=false", "--fast"]
    done = project.call("run", "restart/cuts", *flags, "--trainer", project.folder.parent / "trainer.toml")
    assert done.returncode == 0


@FULL
@pytest.mark.parametrize(
    ("when", "is_exact", "steps"), [("late", True, 12), ("early", False, 12), ("late", True, 10**6)]
)
def test_a_checkpoint_may_be_loaded_after_the_warm_up(project, when, is_exact, steps):
    loads = {"early": "", "late": "", when: "if args.resume: saved = torch.load(args.resume)"}
    project.write(resume=LOAD_IN_PLACE.format(**loads, restores=is_exact and "args.resume"), steps=steps)
    whole = project.plain("--steps", "12").stdout
    project.plain("--steps", "6")
    assert (project.plain("--steps", "12", "--resume", "last.pt").stdout == whole) == is_exact
    report = project.check()
    assert (report["status"], causes(report)) == (
        ("PASS", []) if is_exact else ("FAIL", [("optimizer", True)])
    )


@FULL
def test_a_phase_that_ends_by_loading_its_best_weights_is_no_warm_up(project):
    first_phase = """
while step < 6:
    optimizer.zero_grad(); model(torch.randn(4)).square().sum().backward(); optimizer.step(); step += 1
    if step == 2: torch.save(model.state_dict(), "best.pt")
    if step == 6: model.load_state_dict(torch.load("best.pt"))
    if step % 3 == 0: save("last.pt")"""
    whole = project.write(resume=PARTS["resume"] + first_phase).plain().stdout
    project.plain("--steps", "6")
    assert project.plain("--resume", "last.pt").stdout == whole
    report = project.check()
    assert (report["status"], report["discovered"]["saves"]) == ("PASS", [3, 6, 9, 12])


@FULL
@pytest.mark.parametrize(("recurs", "status"), [(False, "INCONCLUSIVE"), (True, "FAIL")])
def test_other_kernels_in_one_resume_are_no_failure(project, recurs, status):
    kernels = f"""
if args.resume and ({recurs} or "CKPTCHECK_EXPERIMENT" not in os.environ):
    model.weight.register_hook(lambda gradient: gradient * 1.000001)"""
    report = project.write(resume=PARTS["resume"] + kernels).check()
    assert report["status"] == status
    assert recurs or (report["causes"], report["obstacles"][0]["code"]) == ([], "beyond_noise")


@FULL
def test_cases_whose_runs_go_one_at_a_time_test_a_harmless_value_once(project):
    options = PARTS["options"] + "; parser.add_argument('launcher')"
    project.write(options=options, resume=PARTS["resume"] + "\nfirst = step")
    report = project.check(command="python train.py mpirun")
    evidence = [
        e["evidence"] for case in report["cases"] for e in case["dispositions"] if e["key"] == "first"
    ]
    assert report["status"] == "PASS" and len(evidence) > 2
    assert sum(not each.endswith("in another case") for each in evidence) == 1


@FULL
def test_bytecode_in_a_folder_of_its_own_is_no_output(project):
    (project.folder / "extra.py").touch()
    prefix = "sys.pycache_prefix, sys.dont_write_bytecode = os.path.abspath('bytecode'), False"
    report = project.write(save=f"save('last.pt'); {prefix}; import extra").check()
    assert report["status"] == "PASS" and "bytecode/" not in json.dumps(report)


@FULL
def test_a_resume_that_loses_its_step_fails(project):
    report = project.write(restore="torch.set_rng_state(saved['rng'])").check()
    assert report["status"] == "FAIL" and report["causes"][0]["component"] == "step"


@FULL
def test_without_namespaces_the_verdict_and_the_files_are_the_same(project):
    project.prefix = [str(Path(PROGRAM).parents[1] / "tests/forbid"), "namespaces", "--"]
    project.write(**BY_ITSELF, **FORGETS_RNG).plain()
    assert causes(project.check()) == [("rng", True)]


@FULL
@pytest.mark.parametrize("atomic", [False, True])
def test_crash_finds_a_save_that_overwrites_its_only_checkpoint(project, atomic):
    save = "save('new.pt'); os.replace('new.pt', 'last.pt')" if atomic else PARTS["save"]
    statuses = {each["name"]: each["status"] for each in project.write(save=save).check("--crash")["cases"]}
    assert statuses["crash/kill"] == statuses["crash/first_save"] == ("PASS" if atomic else "FAIL")


LIGHTNING = """import argparse, lightning, torch
parser = argparse.ArgumentParser()
parser.add_argument("--ckpt"); parser.add_argument("--fix", action="store_true")
args = parser.parse_args()
class Model(lightning.LightningModule):
    def __init__(self): super().__init__(); self.net = torch.nn.Linear(4, 1)
    def training_step(self, x): return (self.net(x) - x.sum(1, keepdim=True)).square().mean()
    def configure_optimizers(self): return torch.optim.Adam(self.parameters(), 0.01)
class KeepRng(lightning.Callback):
    def state_dict(self): return {"rng": torch.get_rng_state()}
    def load_state_dict(self, state): torch.set_rng_state(state["rng"])
torch.manual_seed(0)
loader = torch.utils.data.DataLoader(torch.randn(12, 4), 4, shuffle=True)
trainer = lightning.Trainer(max_epochs=3, accelerator="cpu", callbacks=[KeepRng()] * args.fix)
trainer.fit(Model(), loader, ckpt_path=args.ckpt)
"""


@FULL
def test_lightning_loses_only_its_rng_at_an_epochs_end_and_the_remedy_repairs_that(project):
    (project.folder / "train.py").write_text(LIGHTNING)
    report = project.check()
    assert causes(report) == [("rng", True)] and "load_state_dict()" in report["causes"][0]["remedy"]
    assert project.check(command="python train.py --fix")["status"] == "PASS"


@FULL
def test_trainer_passes_at_a_cut_after_which_it_saves_only_at_its_end(project):
    shutil.copy(ROOT / "fixtures/trainers/hf_trainer.py", project.folder / "train.py")
    assert project.check(command="python train.py --total 12 --save-every 3 --out out")["status"] == "PASS"


NUMPY = """import pickle, sys, numpy as np
rng, weights, start = np.random.default_rng(0), np.zeros(4), 0
if "--resume" in sys.argv:
    weights, start, {} = pickle.load(open("state.pkl", "rb"))
for step in range(start, 12):
    x = rng.normal(size=4)
    weights -= 0.1 * (weights @ x - x.sum()) * x
    if step % 3 == 2:
        pickle.dump((weights, step + 1, rng), open("state.pkl", "wb"))
"""


@FULL
@pytest.mark.parametrize(("name", "status"), [("rng", "PASS"), ("_", "FAIL")])
def test_a_script_with_no_optimizer_has_its_steps_counted_at_its_loop(project, name, status):
    (project.folder / "train.py").write_text(NUMPY.format(name))
    report = project.check("--resume-with=--resume")
    assert (report["status"], report["discovered"]["step_line"]) == (status, "train.py:6")


def test_an_interrupt_leaves_nothing_behind(project):
    project.write(steps=10**9, every=10**8)
    before, temporary = contents(project.folder), project.folder.parent / "tmp"
    command = [PROGRAM, "check", "--", "python", "train.py"]
    with subprocess.Popen(command, cwd=project.folder, env=project.environment) as check:
        while check.poll() is None and not any("sightings" in files for _, _, files in os.walk(temporary)):
            time.sleep(0.05)
        check.send_signal(signal.SIGINT)
    assert check.returncode == 128 + signal.SIGINT
    assert contents(project.folder) == before and not list(temporary.glob("ckptcheck*"))


def test_the_tutorial_goes_as_it_is_written(project):
    script = Path(shutil.copy(ROOT / "fixtures/tutorial/train.py", project.folder))
    statuses = []
    for kind, block in re.findall(
        r"```(diff|text)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL
    ):
        lines = block.splitlines(keepends=True)
        if kind == "diff":
            before = "".join(line[1:] for line in lines if line[0] != "+")
            script.write_text(script.read_text().replace(before, "".join(line[1:] for line in lines)))
            continue
        command = [PROGRAM, *shlex.split(lines[0])[2:]]
        done = subprocess.run(
            command, cwd=project.folder, env=project.environment, capture_output=True, text=True
        )
        assert_shows(done.stdout, lines[1:])
        statuses.append(done.returncode)
    assert statuses == [1, 0, 0]
    assert {each.name for each in project.folder.iterdir()} == {"train.py", "trainer.toml", "report"}


SAVES_IN_A_WINDOW = """import argparse, os, torch
parser = argparse.ArgumentParser()
parser.add_argument("--resume")
args = parser.parse_args()
torch.manual_seed(0)
model, rows, done = torch.nn.Linear(4, 1), torch.randn(24, 4), 0
optimizer = torch.optim.Adam(model.parameters(), 0.01)
if args.resume:
    weights, moments, rng, done, pending = torch.load(args.resume)
    model.load_state_dict(weights); optimizer.load_state_dict(moments); torch.set_rng_state(rng)
    {restore}
while done < len(rows):
    (model(rows[done]) - torch.rand(1)).square().mean().backward()
    done += 1
    if done % 4 == 0:
        model.weight.grad *= 1 + {noise} * torch.tensor(list(os.urandom(4)))
        optimizer.step(); optimizer.zero_grad()
    if done % 6 == 0:
        pending = [each.grad for each in model.parameters()]
        state = model.state_dict(), optimizer.state_dict(), torch.get_rng_state(), done, pending
        torch.save(state, f"{{done}}.pt")
print(model.weight.tolist())
"""


@FULL
def test_a_restored_generator_that_goes_astray_later_is_not_called_lost(project):
    script = project.write(
        seed="import numpy; torch.manual_seed(0); rng, mode = numpy.random.default_rng(0), 'once'",
        restore="step, mode = saved['step'], 'twice'; torch.set_rng_state(saved['rng']); "
        "rng.bit_generator.state = json.load(open('rng.json')); globals().update(mode=mode)",
        save="save('last.pt'); json.dump(rng.bit_generator.state, open('rng.json', 'w'))",
    ).folder.joinpath("train.py")
    draws = "x = torch.randn(8, 4) + rng.normal(size=1 + (mode == 'twice' and step % 3 == 2)).sum()"
    script.write_text(script.read_text().replace("x = torch.randn(8, 4)", draws))
    report = project.check()
    assert report["status"] == "FAIL"
    assert not any("never set" in each["message"] for each in report["causes"])


@FULL
@pytest.mark.parametrize("parts", [{}, FORGETS_RNG], ids=["exact", "forgets its RNG"])
def test_a_long_run_may_evaluate_with_gradients_before_it_saves(project, parts):
    project.write(steps=10**6, every=25, save="model(torch.ones(4)); save('last.pt')", **parts)
    whole = project.plain("--steps", "45").stdout
    assert (project.plain("--steps", "45", "--resume", "last.pt").stdout == whole) == (not parts)
    report = project.check()
    assert (report["status"], causes(report)) == (("FAIL", [("rng", True)]) if parts else ("PASS", []))


@FULL
@pytest.mark.parametrize("restore", ["model.weight.grad, model.bias.grad = pending", ""])
def test_a_numbered_save_inside_an_accumulation_window_is_judged_as_plain_runs_show(project, restore):
    (project.folder / "train.py").write_text(SAVES_IN_A_WINDOW.format(restore=restore, noise=0))
    report = project.check()
    is_exact = project.plain().stdout == project.plain("--resume", "6.pt").stdout
    assert is_exact == bool(restore)
    assert report["status"] == ("PASS" if is_exact else "FAIL")
    assert {each["component"] for each in report["causes"]} == (set() if is_exact else {"gradients"})


@FULL
@pytest.mark.parametrize("restore", ["model.weight.grad, model.bias.grad = pending", ""])
def test_a_save_inside_an_accumulation_window_is_judged_under_noise_too(project, restore):
    (project.folder / "train.py").write_text(SAVES_IN_A_WINDOW.format(restore=restore, noise=1e-7))
    report = project.check()
    whole, resumed = (json.loads(project.plain(*words).stdout)[0] for words in ([], ["--resume", "6.pt"]))
    is_exact = resumed == pytest.approx(whole, abs=1e-5)
    assert is_exact == bool(restore)
    assert report["status"] == ("PASS" if is_exact else "FAIL")
    assert {each["component"] for each in report["causes"]} == (set() if is_exact else {"gradients"})


@FULL
@pytest.mark.parametrize("tolerance", ["", "rtol = 1e-4"])
@pytest.mark.parametrize("restore", ["model.weight.grad, model.bias.grad = pending", ""])
def test_a_trainer_file_names_lost_pending_gradients_too(project, restore, tolerance):
    (project.folder / "train.py").write_text(SAVES_IN_A_WINDOW.format(restore=restore, noise=0))
    (project.folder / "trainer.toml").write_text(
        'train = "python train.py"\nresume = "python train.py --resume {checkpoint}"\n'
        f'out = "."\ncheckpoint = "{{number}}.pt"\ntotal = 6\n{tolerance}'
    )
    words = "run restart/cuts --json --only *compile=false --cuts 1 --trainer trainer.toml".split()
    [case] = json.loads(project.call(*words).stdout)["cases"]
    assert case["status"] == ("PASS" if restore else "FAIL")
    assert [each["component"] for each in case["findings"][:1]] == ([] if restore else ["gradients"])


LISTS_ITS_LOADER = """import argparse, torch
parser = argparse.ArgumentParser()
parser.add_argument("--resume")
args = parser.parse_args()
torch.manual_seed(0)
model, loader, done = torch.nn.Linear(4, 1), torch.utils.data.DataLoader(torch.randn(2, 4)), 0
optimizer = torch.optim.SGD(model.parameters(), 0.01)
if args.resume:
    weights, done = torch.load(args.resume)
    model.load_state_dict(weights)
while done < 60:
    for row in list(loader):
        optimizer.zero_grad(); model(row).square().mean().backward(); optimizer.step()
        done += 1
    if done % 20 == 0: torch.save((model.state_dict(), done), "last.pt")
"""


@FULL
def test_an_epoch_ends_although_the_next_iterator_has_the_same_address(project):
    (project.folder / "train.py").write_text(LISTS_ITS_LOADER)
    assert project.check()["discovered"]["epoch_ends"] == list(range(2, 60, 2))
