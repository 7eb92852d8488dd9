"""Small NumPy scripts, each made to draw a wrong verdict. A long plain run says which are faulty."""

import json
import os
import shutil
import subprocess

import pytest
from conftest import ENVIRONMENT, PROGRAM, PYTHON

SCRIPT = """
import argparse, datetime, glob, hashlib, json, logging, os, pickle, random, sys, time, uuid
import numpy as np
p = argparse.ArgumentParser()
p.add_argument("--out"); p.add_argument("--total", type=int); p.add_argument("--stop", type=int)
p.add_argument("--resume"); p.add_argument("--again", action="store_true")
args = p.parse_args()
def at(name): return os.path.join(args.out, name)
def put(name, text):
    with open(at(name), "w") as file: file.write(text)
def row(**fields):
    with open(at("metrics.jsonl"), "a") as file: print(json.dumps(fields), file=file)
rng = np.random.default_rng(0)
X, Y = rng.normal(size=(64, 4)), rng.normal(size=64)
w, velocity, step, rate, n, extra, began = np.zeros(4), np.zeros(4), 0, 0.02, 0, {{}}, time.time()
{setup}
if {resumes}:
    with open(args.resume, "rb") as file: ck = pickle.load(file)
    w, velocity, step, rate = ck["w"], ck["velocity"], ck["step"], ck["rate"]
    rng.bit_generator.state = ck["rng"]
    {load}
def save():
    state = dict(w=w, velocity=velocity, step=step, rate=rate, rng=rng.bit_generator.state, **{state})
    with open(at({name}), "wb") as file: pickle.dump(state, file)
    {save}
while step < args.stop:
    rows = rng.integers(64, size=8)
    error = X[rows] @ w - Y[rows]
    loss = float(np.mean(error**2))
    velocity = 0.9 * velocity + X[rows].T @ error / 4
    w = w - rate * velocity
    step += 1
    print("updated")
    {log}
    {each}
save()
{end}
"""
PARTS = {
    "resumes": "args.resume",
    "state": "{}",
    "name": "'last.pkl'",
    "log": "row(step=step, loss=loss)",
    "metrics": "metrics = '{out}/metrics.jsonl'",
    "checkpoint": "last.pkl",
    "flags": "",
    **dict.fromkeys(["setup", "load", "save", "each", "end"], "pass"),
}
DECAY = "n += 1; rate *= 0.5 if n % 20 == 0 else 1"
NUMBERED = {"name": "f'ckpt-{step}.pkl'", "checkpoint": "ckpt-{step}.pkl"}
BEST = "if loss * step < best: best = loss * step; "
WORDS = "words = {'the', 'a', 'cat', 'dog', 'sat', 'ran'}"
HISTORY = {
    "setup": "history = []",
    "state": "dict(history=history)",
    "log": "history.append(dict(step=step, loss=loss)); put('log.json', json.dumps(history))",
    "metrics": "metrics = '{out}/log.json'",
}
PRINTS = {"log": "print(f'it {step} | loss {loss:.4f}')", "metrics": ""}
PATTERN = r"metrics_pattern = 'it (?P<step>\d+) \| loss (?P<loss>\S+)'"

EXACT = {
    "whole seconds": {
        "state": "dict(took=int(time.time() - began))",
        "each": "time.sleep(0.13 * (step == 2) * 9)",
    },
    "a rounded duration": {"state": "dict(k=round(time.time() - began, 1))", "each": "time.sleep(0.02)"},
    "a timedelta in whole seconds": {
        "setup": "start = datetime.datetime.now()",
        "state": "dict(k=(datetime.datetime.now() - start).seconds, day=start)",
        "each": "time.sleep(1.1 * (step == 2))",
    },
    "ids and a time in a sidecar": {
        "save": "put('meta.txt', f'run {uuid.uuid4()} at {time.time()} step {step}')"
    },
    "a time in an npz": {"save": "np.savez(at('weights.npz'), w=w, k=time.time(), tag=str(uuid.uuid4()))"},
    "the order of a set": {"setup": WORDS, "state": "dict(k=list(words), line=' '.join(words))"},
    "a vocabulary from a set that is saved": {
        "setup": WORDS + "; vocabulary = list(words)",
        "load": "vocabulary = ck['vocabulary']",
        "state": "dict(vocabulary=vocabulary, k=time.time())",
        "each": "w = w + 1e-3 * vocabulary.index('cat')",
    },
    "its arguments and its command line": {
        "state": "dict(args=vars(args), argv=sys.argv, line=' '.join(sys.argv))",
        "save": "put('args.yaml', ''.join(f'{k}: {v}\\n' for k, v in vars(args).items()))",
        "flags": "--again",
    },
    "the step at which it resumed": {
        "setup": "args.first = 0",
        "load": "args.first = step",
        "state": "dict(a=vars(args))",
    },
    "a summary and a log of its own steps": {
        "setup": "logging.basicConfig(filename=at('run.log'), level=20); logging.info(args.resume)",
        "each": "n += 1",
        "end": "put('results.json', json.dumps(dict(steps=n)))",
    },
    "an export with the time in its name": {
        "end": "if step == args.total: np.save(at(f'{time.time_ns()}.npy'), w)"
    },
    "rotation, which the stop moves": {
        **NUMBERED,
        "each": "if step % 2 == 0: save()",
        "save": "[os.remove(f) for f in sorted(glob.glob(at('ckpt-*')), key=lambda f: (len(f), f))[:-4]]",
    },
    "an unseeded RNG that it only carries": {
        "load": "random.setstate(ck['k'])",
        "state": "dict(k=random.getstate())",
    },
    "a smoothed loss": {"log": "n = 0.9 * n + 0.1 * loss; row(step=step, loss=n)"},
    "steps that count from the resume": {"log": "n += 1; row(step=n, loss=loss)"},
    "a history that it writes whole": {**HISTORY, "load": "history = ck['history']"},
    "a header in a fresh run only": {
        "setup": "args.resume or put('log.tsv', 'iteration\\ttrain_loss\\n')",
        "log": "print(step, loss, sep='\\t', file=open(at('log.tsv'), 'a'))",
        "metrics": "metrics = '{out}/log.tsv'",
    },
    "a log that it cuts back to a saved offset": {
        "state": "dict(k=os.path.getsize(at('metrics.jsonl')))",
        "load": "os.truncate(at('metrics.jsonl'), ck['k'])",
    },
    "a log that counts samples": {"log": "row(step=8 * step, loss=loss)"},
    "overrides in a list": {
        "state": "dict(k=sorted(sys.argv[1:]))",
        "save": "put('overrides.yaml', ''.join(f'- {word}\\n' for word in sys.argv[1:]))",
    },
    "a checksum of a checkpoint that holds its arguments": {
        "state": "dict(args=vars(args))",
        "save": "b = open(at('last.pkl'), 'rb').read(); "
        "put('sum', f'{hashlib.sha256(b).hexdigest()} {len(b)}')",
    },
    "printed losses": {**PRINTS, "metrics": PATTERN},
    "no log at all": PRINTS,
}
FAULTY = {
    "a counter named like a date": {"each": DECAY, "state": "dict(saved_at_timestamp=n)"},
    "a counter among the arguments": {"each": DECAY, "state": "dict(args=dict(vars(args), resume_count=n))"},
    "a counter beside a time in one string": {
        "each": DECAY,
        "state": "dict(k=f'{time.time()} {args.out} {n}')",
    },
    "a counter in a YAML sidecar": {"each": DECAY, "save": "put('s.yaml', f'at: {time.time()}\\nn: {n}\\n')"},
    "a counter that is written after each save": {
        "each": DECAY
        + "\n    if step % 2 == 0:\n        save()\n        put('s.json', json.dumps(dict(n=n)))"
    },
    "a sidecar that is read only in part": {
        "load": "json.load(open(at('s.json')))['step']",
        "each": DECAY,
        "end": "put('s.json', json.dumps(dict(step=step, n=n)))",
    },
    "a last decay that a resume sets to now": {
        "load": "n = step",
        "each": "if step - n == 20: n, rate = step, rate / 2",
        "state": "dict(k=n)",
    },
    "a best model in a folder": {
        "setup": "best = 1e9; os.makedirs(at('a/b'), exist_ok=True)",
        "each": BEST + "np.save(at('a/b/model.npy'), w)",
    },
    "a best model that is named after its step": {
        "setup": "best = 1e9",
        "each": BEST + "[os.remove(f) for f in glob.glob(at('*.npy'))]; np.save(at(f'best-{step}.npy'), w)",
    },
    "an export that only a fresh run makes": {
        "end": "if step == args.total and not args.resume: np.save(at('e.npy'), w)"
    },
    "a dated export that only a fresh run makes": {
        "end": "if step == args.total and not args.resume: np.save(at(f'{time.time_ns()}.npy'), w)"
    },
    "another export under a random name": {
        "each": "n += 1",
        "end": "if step == args.total: np.save(at(f'{uuid.uuid4()}.npy'), w * n)",
    },
    "a best model under an id that it restores": {
        "setup": "best, name = 1e9, ''.join(random.choices('ghijklmnop', k=8))",
        "load": "name = ck['name']",
        "state": "dict(name=name)",
        "each": BEST + "np.save(at(f'{name}-best.npy'), w)",
    },
    "a best model in JSON": {"setup": "best = 1e9", "each": BEST + "put('w.best', json.dumps(list(w)))"},
    "a list of its best models": {
        "setup": "best = 1e9",
        "each": BEST + "np.save(at(f'top-{step}.npy'), w)",
    },
    "a vocabulary that is built from a set again": {
        "setup": WORDS,
        "each": "w = w + 1e-3 * sum(i * len(word) * ord(word[0]) for i, word in enumerate(words)) / 1e3",
    },
    "a lost velocity behind a smoothed loss": {
        "load": "velocity *= 0",
        "log": "n = 0.9 * n + loss; row(step=step, loss=n)",
    },
    "no resume, and a history that it writes whole": {**HISTORY, "resumes": "False"},
    "no resume, and printed losses": {**PRINTS, "metrics": PATTERN, "resumes": "False"},
    "no resume, and no log": {**PRINTS, "resumes": "False"},
}
SHOW = (
    "import glob, pickle, sys, numpy as np\n"
    "print(pickle.load(open(sys.argv[2], 'rb'))['w'].tobytes().hex())\n"
    "files = glob.glob(sys.argv[1] + '/**/*.npy', recursive=True)\n"
    "print(sorted(np.load(f).tobytes().hex() for f in files))\n"
    "print([open(f).read() for f in glob.glob(sys.argv[1] + '/*.best')])"
)


def write_trainer(folder, parts):
    (folder / "train.py").write_text(SCRIPT.format(**parts))
    start = "python train.py --out {out} --total {total} --stop {stop}"
    (folder / "trainer.toml").write_text(
        f"train = '{start}'\nresume = '{start} --resume {{checkpoint}} {parts['flags']}'\n"
        f"checkpoint = '{{out}}/{parts['checkpoint']}'\ntotal = 12\n{parts['metrics']}\n"
    )
    return folder / "trainer.toml"


def plain_run(folder, parts, total, stops):
    """How many updates it makes in all, and the weights that it leaves."""
    out, resume, updates = folder / f"out-{total}-{len(stops)}", [], 0
    out.mkdir()
    for seed, stop in enumerate(stops, 1):
        words = [
            PYTHON,
            folder / "train.py",
            "--out",
            out,
            "--total",
            str(total),
            "--stop",
            str(stop),
            *resume,
        ]
        updates += subprocess.check_output(words, env=os.environ | {"PYTHONHASHSEED": str(seed)}).count(
            b"updated"
        )
        resume = ["--resume", out / parts["checkpoint"].format(step=stop)]
    return updates, subprocess.check_output([PYTHON, "-c", SHOW, out, resume[1]])


@pytest.mark.parametrize("name", [*EXACT, *FAULTY])
def test_a_script_gets_the_verdict_that_a_long_plain_run_gives(harness, name):
    parts = PARTS | (EXACT | FAULTY)[name]
    trainer = write_trainer(harness.folder, parts)
    is_exact = plain_run(harness.folder, parts, 45, [45]) == plain_run(harness.folder, parts, 45, [7, 45])
    assert is_exact == (name in EXACT)

    [case] = harness.cuts(trainer, "7", "--keep")
    assert case["status"] == ("PASS" if is_exact else "FAIL")

    (harness.folder / "train.py").unlink()
    moved = shutil.move(case["folder"], harness.folder / "moved")
    again = subprocess.run(
        [PROGRAM, "judge", moved, "--json"], env=ENVIRONMENT, capture_output=True, text=True
    )
    assert json.loads(again.stdout)["cases"] == [case | {"folder": str(moved)}]
    assert again.returncode == (0 if is_exact else 1)


@pytest.mark.full
@pytest.mark.parametrize("name", EXACT)
def test_an_exact_script_passes_the_whole_suite(harness, name):
    assert harness.run(write_trainer(harness.folder, PARTS | EXACT[name]))["status"] == "PASS"


SHORT_RUN_FIRST = """runs.first = { stop = 3 }
runs.second = { resume = "first" }
expect = [{ in = "second.checkpoint", has_keys = "w" }]
"""


@pytest.mark.parametrize(
    ("changes", "codes"),
    [(EXACT["a log that counts samples"], []), ({"setup": "args.stop = args.total"}, ["wrong_step_count"])],
    ids=["samples", "ignored"],
)
def test_a_log_in_another_unit_is_told_from_an_ignored_stop_in_a_case_with_no_whole_run(
    harness, changes, codes
):
    case = harness.folder / "case.toml"
    case.write_text(SHORT_RUN_FIRST)
    [result] = harness.run(write_trainer(harness.folder, PARTS | changes), case)["cases"]
    assert [each["code"] for each in result["findings"]] == codes


TWO_CUTS = """title = "The second cut is where an epoch ends"
runs.whole = {}
runs.first = { stop = 2 }
runs.second = { resume = "first", stop = 5 }
runs.third = { resume = "second" }
expect = [{ run = "third", continues = "whole" }]
"""


def test_state_that_only_the_first_of_two_cuts_loses_is_the_cause_and_not_what_it_changed(harness):
    each = "n += loss; rate, n = (0.001 * n, 0) if step % 5 == 0 else (rate, n)"
    parts = PARTS | {"each": each}
    trainer = write_trainer(harness.folder, parts)
    whole = plain_run(harness.folder, parts, 12, [12])
    assert plain_run(harness.folder, parts, 12, [5, 12]) == whole
    assert plain_run(harness.folder, parts, 12, [2, 5, 12]) != whole

    case = harness.folder / "two_cuts.toml"
    case.write_text(TWO_CUTS)
    report = harness.run(trainer, case)
    assert [(each["key"], each["verified"]) for each in report["causes"]] == [("n", True)]
