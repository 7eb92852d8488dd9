"""`ckptcheck check` and `init` on small projects that know nothing of it."""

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
from conftest import ENVIRONMENT, PROGRAM, ROOT, assert_shows

FULL = pytest.mark.full
SCRIPT = """import argparse, glob, json, os, shutil, sys, time
import torch
parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default={steps})
parser.add_argument("--save-every", type=int, default={every})
{options}
args = parser.parse_args()
{seed}
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.Adam(model.parameters(), 0.01)
step = 0
def load(path):
    global step
    saved = torch.load(path)
    model.load_state_dict(saved["model"]); optimizer.load_state_dict(saved["optimizer"])
    {restore}
def save(path):
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    state = dict(model=model.state_dict(), optimizer=optimizer.state_dict())
    torch.save(state | dict(step=step, rng=torch.get_rng_state()), path)
{resume}
while step < args.steps:
    x = torch.randn(8, 4)
    optimizer.zero_grad(); (model(x) - x.sum(1, keepdim=True)).square().mean().backward(); optimizer.step()
    step += 1
    if step % args.save_every == 0:
        {save}
print(model.weight.tolist())
"""
PARTS = {
    "steps": 12,
    "every": 3,
    "options": "parser.add_argument('--resume')",
    "seed": "torch.manual_seed(0)",
    "restore": "step = saved['step']; torch.set_rng_state(saved['rng'])",
    "resume": "if args.resume: load(args.resume)",
    "save": "save('last.pt')",
}
BY_ITSELF = {"options": "", "resume": "if os.path.exists('last.pt'): load('last.pt')"}
FORGETS_RNG = {"restore": "step = saved['step']"}
WARM_START = "if args.init_from: model.load_state_dict(torch.load(args.init_from)['model'])"


def contents(folder):
    return {path: path.read_bytes() if path.is_file() else None for path in folder.rglob("*")}


class Project:
    def __init__(self, folder):
        self.folder, self.prefix = folder / "a b é", []
        self.folder.mkdir()
        (folder / "tmp").mkdir()
        self.environment = ENVIRONMENT | {"TMPDIR": str(folder / "tmp")}

    def write(self, **parts):
        (self.folder / "train.py").write_text(SCRIPT.format(**PARTS | parts))
        return self

    def plain(self, *words):
        command = ["python", "train.py", *words]
        return subprocess.run(command, cwd=self.folder, env=self.environment, capture_output=True, check=True)

    def call(self, *words, **variables):
        """Nothing in the project may change."""
        before = contents(self.folder)
        done = subprocess.run(
            [*self.prefix, PROGRAM, *map(str, words)],
            cwd=self.folder,
            env=self.environment | variables,
            capture_output=True,
            text=True,
        )
        print(done.stdout[-6000:], done.stderr)
        assert contents(self.folder) == before
        return done

    def answer(self, *words, command="python train.py", **variables):
        done = self.call(words[0], "--json", *words[1:], "--", *shlex.split(command), **variables)
        report = json.loads(done.stdout)
        assert done.returncode == ["PASS", "FAIL", "ERROR", "INCONCLUSIVE"].index(report["status"])
        return report

    def check(self, *flags, **more):
        return self.answer("check", *flags, **more)

    def discover(self, *flags, **more):
        return self.answer("init", "--output", self.folder.parent / "trainer.toml", *flags, **more)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def causes(report):
    return [(each["component"], each["verified"]) for each in report["causes"]]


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


def test_a_warm_start_and_a_silent_fresh_start_are_no_way_to_resume(project):
    options = "parser.add_argument('--init-from'); parser.add_argument('--resume')"
    report = project.write(options=options, resume=WARM_START).check()
    assert (report["status"], report["code"]) == ("ERROR", "no_way_to_resume")
    tried = {each["resume"]: each["outcome"] for each in report["discovered"]["tried"]}
    assert tried["--resume {checkpoint}"] == "read no checkpoint"
    assert tried["--init-from {checkpoint}"] == "read the checkpoint, but started again at step 1"
    assert "--resume-with" in report["error"]
    assert not list(project.folder.parent.glob("tmp/ckptcheck*"))


def test_an_endless_script_with_dated_folders_and_no_seed_is_stopped_and_seeded(project):
    save = "save(f'{run}/ckpt_{step:05}.pt')"
    resume = PARTS["resume"] + "\nrun = time.strftime('runs/%Y%m%d-%H%M%S')"
    found = project.write(steps=10**9, every=50, seed="", resume=resume, save=save).discover()["discovered"]
    assert (found["checkpoint"], found["resume"]) == ("runs/*/ckpt_{step}.pt", "--resume {checkpoint}")
    assert found["stop_at_total"] and not found["seeds_itself"] and found["total"] % 50 == 0


def test_a_script_that_saves_too_seldom_is_told_which_flag_to_shrink(project):
    report = project.write(steps=10**9, every=10**8).check("--budget", "30")
    assert report["code"] == "no_checkpoint" and "--save-every (now 100000000)" in report["error"]


def test_a_failing_command_shows_its_log_and_no_secret(project):
    (project.folder / "train.py").write_text("import sys; sys.exit(f'cannot use {sys.argv[2]}')")
    done = project.call("check", "--", "python", "train.py", "--api-key", "k3y-9f8e7d6c5b4a", "--json")
    assert done.returncode == 2 and "ERROR run_failed" in done.stdout and "cannot use ***" in done.stdout
    assert "9f8e7d" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["check"], "after --"),
        (["check", "python", "train.py"], "after --"),
        (["check", "--write", "train.py", "--", "python", "train.py"], "it exists, and was left as it is"),
        (
            ["check", "--resume-with", "--load {ckpt}", "--", "python", "train.py"],
            "unknown placeholder {ckpt}",
        ),
        (["check", "--budget", "0", "--", "python", "train.py"], "--budget"),
        (["check", "--", "no-such-program"], "not_started"),
    ],
)
def test_a_mistake_is_named_before_anything_trains(project, words, message):
    done = project.write().call(*words)
    assert done.returncode == 2 and message in done.stdout + done.stderr


NUMBERED_RUNS = "\nrun = next(f'runs/exp{n}' for n in range(1, 99) if not os.path.exists(f'runs/exp{n}'))"
WAYS = {
    "an environment variable": (
        {"options": "", "resume": "if 'CONTINUE_AT' in os.environ: load(os.environ['CONTINUE_AT'])"},
        "CONTINUE_AT={checkpoint}",
    ),
    "a key in a JSON file": (
        {
            "options": "",
            "resume": "c = json.load(open('c.json'))\nif c['io']['resume']: load(c['io']['resume'])",
        },
        "io.resume = {checkpoint} in c.json",
    ),
    "a flag with an optional value": (
        {
            "options": "parser.add_argument('--resume', nargs='?', const=True, default=False)",
            "resume": "if args.resume: load('last.pt' if args.resume is True else args.resume)",
        },
        "--resume {checkpoint}",
    ),
    "a choice": (
        {
            "options": "parser.add_argument('--mode', default='scratch')",
            "resume": "if args.mode == 'resume': load('last.pt')",
        },
        "--mode resume",
    ),
    "an epoch's number": (
        {
            "options": "parser.add_argument('--resume-iter', type=int, default=0)",
            "resume": "if args.resume_iter: load(f'{args.resume_iter}.pt')",
            "save": "save(f'{step}.pt')",
        },
        "--resume-iter {number}",
    ),
    "a switch and the run's folder": (
        {
            "options": "parser.add_argument('--resume', action='store_true')\n"
            "parser.add_argument('--run-dir')",
            "resume": NUMBERED_RUNS + "\nrun = args.run_dir or run\nif args.resume: load(f'{run}/last.pt')",
            "save": "save(f'{run}/last.pt')",
        },
        "--resume --run-dir {run_folder}",
    ),
    "a flag beside a start that only evaluates": (
        {"resume": PARTS["resume"] + "\nelif os.path.exists('last.pt'): load('last.pt'); sys.exit()"},
        "--resume {checkpoint}",
    ),
    "a flag and the step to start at": (
        {
            "options": PARTS["options"] + "\nparser.add_argument('--start-step', type=int, default=0)",
            "restore": "step = args.start_step; torch.set_rng_state(saved['rng'])",
            "save": "save(f'{step}.pt')",
        },
        "--resume {checkpoint} --start-step {number}",
    ),
    "a flag beside a decoy with a better name": (
        {
            "options": "parser.add_argument('--checkpoint', dest='init_from')\n"
            "parser.add_argument('--state')",
            "resume": WARM_START + "\nif args.state: load(args.state)",
        },
        "--state {checkpoint}",
    ),
}


@FULL
@pytest.mark.parametrize("name", WAYS)
def test_the_way_to_resume_is_found_in_the_programs_own_interface(project, name):
    parts, way = WAYS[name]
    (project.folder / "c.json").write_text('{"io": {"resume": null}}')
    report = project.write(**parts).check()
    assert (report["status"], report["discovered"]["resume"]) == ("PASS", way)


@FULL
def test_resume_with_covers_a_flag_that_no_name_suggests(project):
    project.write(options="parser.add_argument('-x')", resume="if args.x: load(args.x)", **FORGETS_RNG)
    assert project.check()["code"] == "no_way_to_resume"
    assert project.check("--resume-with", "-y {checkpoint}")["code"] == "no_way_to_resume"
    assert causes(project.check("--resume-with", "-x {checkpoint}")) == [("rng", True)]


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
def test_a_flag_goes_before_the_words_that_argparse_takes_as_a_remainder(project):
    project.write(options=PARTS["options"] + "; parser.add_argument('rest', nargs=argparse.REMAINDER)")
    assert project.discover(command="python train.py LR 0.1")["status"] == "PASS"


@FULL
def test_a_copy_outside_the_project_is_listed_as_not_covered(project):
    copy = project.folder.parent / "copy.pt"
    report = project.write(save=f"save('last.pt'); torch.save(model.state_dict(), {str(copy)!r})").check()
    assert report["status"] == "PASS" and str(copy) in " ".join(report["not_covered"]) and not copy.exists()


@FULL
def test_a_resume_that_loses_its_step_fails(project):
    report = project.write(restore="torch.set_rng_state(saved['rng'])").check()
    assert report["status"] == "FAIL" and report["causes"][0]["component"] == "step"


@FULL
@pytest.mark.parametrize(
    "command", ["bash run.sh", "./run.sh", "bash -c 'python train.py'", "A=1 python train.py"]
)
def test_a_shell_passes_the_way_to_resume_on(project, command):
    (project.folder / "run.sh").write_text('#!/bin/sh\npython train.py "$@"\n')
    (project.folder / "run.sh").chmod(0o755)
    assert project.write().discover(command=command)["discovered"]["resume"] == "--resume {checkpoint}"


@FULL
def test_a_shell_script_that_drops_its_arguments_is_told_so(project):
    (project.folder / "run.sh").write_text("python train.py\n")
    assert 'Add "$@"' in project.write().check(command="sh run.sh")["error"]


@FULL
def test_a_checkpoint_outside_the_project_is_found_and_left_alone(project):
    outside = project.folder.parent / "results"
    outside.mkdir()
    project.write(save=f"save({str(outside)!r} + f'/{{step}}.pt')").plain()
    before = contents(outside)
    report = project.check()
    assert (report["status"], report["discovered"]["checkpoint"]) == ("PASS", f"{outside}/{{step}}.pt")
    assert contents(outside) == before


@FULL
def test_without_namespaces_the_verdict_and_the_files_are_the_same(project):
    project.prefix = [str(Path(PROGRAM).parents[1] / "tests/forbid"), "namespaces", "--"]
    project.write(**BY_ITSELF, **FORGETS_RNG).plain()
    assert causes(project.check()) == [("rng", True)]


@FULL
def test_trackers_are_offline_whatever_the_environment_says(project):
    seed = "assert os.environ['WANDB_MODE'] == 'offline' and os.environ['HF_HUB_OFFLINE'] == '1'"
    assert project.write(seed=seed).discover(WANDB_MODE="online", HF_HUB_OFFLINE="0")["status"] == "PASS"


@FULL
@pytest.mark.parametrize("atomic", [False, True])
def test_crash_finds_a_save_that_overwrites_its_only_checkpoint(project, atomic):
    save = "save('new.pt'); os.replace('new.pt', 'last.pt')" if atomic else PARTS["save"]
    statuses = {each["name"]: each["status"] for each in project.write(save=save).check("--crash")["cases"]}
    assert statuses["crash/kill"] == ("PASS" if atomic else "FAIL")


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


@FULL
def test_init_watches_a_script_that_needs_no_arguments(project):
    file = project.folder.parent / "trainer.toml"
    assert project.write().call("init", "train.py", "--output", file).returncode == 0
    assert 'resume = "python train.py --resume {checkpoint}"' in file.read_text()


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
