"""What `check` and `init` discover about a command, and what they say if they cannot."""

import pytest
from conftest import FORGETS_RNG, FULL, PARTS, WARM_START, causes, contents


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


@FULL
def test_the_option_that_makes_a_run_longer_is_found_whatever_its_name(project):
    options = "; ".join(
        f"parser.add_argument('--{name}', type=int, default=4)" for name in ("local", "rounds")
    )
    project.write(options=f"{PARTS['options']}; {options}")
    script = project.folder / "train.py"
    source = script.read_text().replace("< args.steps", "< args.local * args.rounds")
    script.write_text(source.replace("% args.save_every", "% args.local"))
    project.discover()
    assert (
        'length = { value = 4, words = "--rounds {length}" }'
        in (project.folder.parent / "trainer.toml").read_text()
    )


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


@FULL
def test_a_flag_goes_before_the_words_that_argparse_takes_as_a_remainder(project):
    project.write(options=PARTS["options"] + "; parser.add_argument('rest', nargs=argparse.REMAINDER)")
    assert project.discover(command="python train.py LR 0.1")["status"] == "PASS"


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
def test_trackers_are_offline_whatever_the_environment_says(project):
    seed = "assert os.environ['WANDB_MODE'] == 'offline' and os.environ['HF_HUB_OFFLINE'] == '1'"
    assert project.write(seed=seed).discover(WANDB_MODE="online", HF_HUB_OFFLINE="0")["status"] == "PASS"


@FULL
def test_init_watches_a_script_that_needs_no_arguments(project):
    file = project.folder.parent / "trainer.toml"
    assert project.write().call("init", "train.py", "--output", file).returncode == 0
    assert 'resume = "python train.py --resume {checkpoint}"' in file.read_text()
