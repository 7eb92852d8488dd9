"""Trainers that are installed, spawned or loaded by their path. A long plain run gives the truth."""

import subprocess

import pytest
from conftest import ENVIRONMENT, PYTHON

LOOP = """
import argparse, json, os, pickle
import numpy as np
{setup}
def train():
    p = argparse.ArgumentParser()
    p.add_argument("--out"); p.add_argument("--total", type=int); p.add_argument("--stop", type=int)
    p.add_argument("--resume")
    args = p.parse_args()
    w, step, rate, made = np.zeros(4), 0, 0.001, 0
    if args.resume:
        with open(args.resume, "rb") as file: w, step, rate = pickle.load(file).values()
    while step < args.stop:
        w = w + rate * (np.arange(4) - w)
        step += 1
        made += 1
        if {halves}: rate /= 2
        with open(os.path.join(args.out, "last.pkl"), "wb") as file:
            pickle.dump(dict(w=w, step=step, rate=rate), file)
    w.tofile(os.path.join(args.out, "weights"))
"""
COUNTER = "calls = 0\ndef tick():\n    global calls\n    calls += 1\n    return calls\n"
LOADER = """
import importlib.util
spec = importlib.util.spec_from_file_location("plugin", os.path.join(os.path.dirname(__file__), "plugin.py"))
plugin = importlib.util.module_from_spec(spec); spec.loader.exec_module(plugin)
"""
LOCAL_CLASS = """
def make():
    calls = 0
    class Callback:
        def tick(self):
            nonlocal calls
            calls += 1
            return calls
    return Callback()
callback = make()
"""
SPAWN = """
if __name__ == "__main__":
    import multiprocessing
    worker = multiprocessing.get_context("spawn").Process(target=train)
    worker.start(); worker.join()
"""
PACKAGE = "site-packages/lab/"


def loop(halves="made == 60", setup=""):
    return LOOP.format(halves=halves, setup=setup)


INSTALLED = {PACKAGE + "__init__.py": "", PACKAGE + "fit.py": loop() + "if __name__ == '__main__': train()"}
# The words after `python`, the files, and the variable that must be named.
PROJECTS = {
    "an installed module": ("-m lab.fit", INSTALLED, "made"),
    "a console script": (
        "lab-fit",
        INSTALLED | {"lab-fit": "import re, sys\nfrom lab.fit import train\nsys.exit(train())"},
        "made",
    ),
    "a function that one of its name has called": (
        "run.py",
        {"fit.py": loop(), "run.py": "import fit\ndef train(): fit.train()\ntrain()"},
        "made",
    ),
    "a global of a spawned process": ("run.py", {"run.py": loop("tick() == 60", COUNTER) + SPAWN}, "calls"),
    "a global of a spawned process whose loop is in another module": (
        "run.py",
        {
            "fit.py": loop("tick() == 60").replace("def train()", "def train(tick)"),
            "run.py": "from fit import train\n" + COUNTER + SPAWN.replace("=train", "=train, args=[tick]"),
        },
        "calls",
    ),
    "a package of the project that is named like a framework": (
        "run.py",
        {"peft/__init__.py": COUNTER, "run.py": loop("peft.tick() == 60", "import peft") + "train()"},
        "peft.calls",
    ),
    "a plugin": (
        "run.py",
        {"plugin.py": COUNTER, "run.py": loop("plugin.tick() == 60", LOADER) + "train()"},
        "plugin.calls",
    ),
    "a function of a plugin": (
        "run.py",
        {
            "plugin.py": COUNTER,
            "run.py": loop("tick() == 60", LOADER + "tick = plugin.tick; del plugin") + "train()",
        },
        "tick.<globals>.calls",
    ),
    "a class that a function has made": (
        "run.py",
        {"run.py": loop("callback.tick() == 60", LOCAL_CLASS) + "train()"},
        "callback.<class>.tick.calls",
    ),
}


def judged(harness, program, files):
    """Whether a plain resume is exact, and the report."""
    folder = harness.folder
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    environment = {"PYTHONPATH": f"{folder}/site-packages:{folder}/target"}
    for out, stop, *resume in [("a", "99"), ("b", "7"), ("b", "99", "--resume", "b/last.pkl")]:
        (folder / out).mkdir(exist_ok=True)
        words = [PYTHON, *program.split(), "--out", out, "--total", "99", "--stop", stop, *resume]
        subprocess.run(words, cwd=folder, env=ENVIRONMENT | environment, check=True)
    weights = [(folder / out / "weights").read_bytes() for out in "ab"]

    start = f"python {program} --out {{out}} --total {{total}} --stop {{stop}}"
    trainer = folder / "trainer.toml"
    trainer.write_text(
        f"train = '{start}'\nresume = '{start} --resume {{checkpoint}}'\n"
        "checkpoint = '{out}/last.pkl'\ntotal = 12\n"
    )
    words = ["restart/cuts", "--only", "*compile=false", "--cuts", "7"]
    return weights[0] == weights[1], harness.run(trainer, *words, **environment)


@pytest.mark.parametrize("name", PROJECTS)
def test_the_variables_of_the_users_code_are_seen_wherever_it_lies(harness, name):
    program, files, variable = PROJECTS[name]
    is_exact, report = judged(harness, program, files)
    assert not is_exact
    assert [(each["key"], each["verified"]) for each in report["causes"]] == [(variable, True)]


def test_an_installed_trainer_that_resumes_exactly_passes(harness):
    files = INSTALLED | {PACKAGE + "fit.py": loop("step == 60") + "train()"}
    is_exact, report = judged(harness, "-m lab.fit", files)
    assert is_exact
    assert report["status"] == "PASS"


def test_a_loop_in_an_unknown_library_gets_a_longer_resume(harness):
    files = INSTALLED | {"run.py": "import numpy\nfrom lab.fit import train\nfor _ in [0]: train()"}
    is_exact, report = judged(harness, "run.py", files)
    assert not is_exact
    assert report["status"] == "FAIL"
    assert "could not read all of the variables of lab." in report["causes"][0]["message"]


@pytest.mark.parametrize(
    ("name", "more"),
    [("peft", {}), ("meter", {"target/jax-1.0.dist-info/RECORD": ""})],
    ids=["source", "target"],
)
def test_a_library_outside_site_packages_is_not_taken_for_the_users_code(harness, name, more):
    files = {
        f"target/{name}/__init__.py": COUNTER,
        "run.py": loop(f"{name}.tick() < 0", f"import {name}") + "train()",
    }
    is_exact, report = judged(harness, "run.py", files | more)
    assert is_exact
    assert report["status"] == "PASS"
    assert [each["key"] for each in report["cases"][0]["dispositions"]] == ["args.resume", "made"]


def test_a_resume_that_trains_in_another_function_gets_a_longer_run(harness):
    again = (
        loop().replace("def train", "def go_on")
        + "import sys\ngo_on() if '--resume' in sys.argv else train()"
    )
    is_exact, report = judged(harness, "run.py", {"run.py": loop() + again})
    assert not is_exact
    assert report["status"] == "FAIL"
