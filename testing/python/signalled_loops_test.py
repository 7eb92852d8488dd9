"""The family `preempt` on a NumPy script. Plain runs that send themselves the signal give the truth."""

import json

import pytest
from conftest import FULL

SCRIPT = """import os, pickle, signal, sys
import numpy as np
os.makedirs('out', exist_ok=True)
rng, w, rate, step, first, skip, stop = np.random.default_rng(0), np.zeros(4), 0.05, 0, 0, 0, False
if os.path.exists('out/last.pkl'):
    rng, w, rate, step, first, skip = pickle.load(open('out/last.pkl', 'rb'))
def save(epoch, batch):
    usual = signal.signal(signal.{signal}, {in_a_save})
    with open('out/last.pkl', 'wb') as file: pickle.dump((rng, w, rate, step, epoch, batch), file)
    signal.signal(signal.{signal}, usual)
def on_signal(*_):
    global stop
    stop = True
signal.signal(signal.SIGTERM, lambda *_: None)
signal.signal(signal.{signal}, on_signal)
for epoch in range(first, 4):
    for batch, shift in enumerate(range(skip, 5), {offset}):
        if str(step) in os.environ.get('AT', '').split(): os.kill(os.getpid(), signal.{signal})
        {at_the_top}
        x = rng.normal(size=4) + shift / 5
        w = w - rate * (w @ x - x.sum()) * x
        step += 1
        with open('out/status.txt', 'w') as file: file.write(str(step))
        if stop and {at_the_end}: save({position}); sys.exit(0 if "AT" in os.environ else {code})
    skip, rate = 0, rate * 0.8
    save(epoch + 1, 0)
np.save('out/final.npy', w)
"""
SOUND = {
    "signal": "SIGTERM",
    "in_a_save": "on_signal",
    "offset": "skip",
    "at_the_top": "pass",
    "at_the_end": True,
    "position": "epoch, batch + 1",
    "code": 0,
}
TRAINER = """train = "python train.py"
resume = "python train.py"
out = "."
checkpoint = "out/last.pkl"
total = 20
steps_per_epoch = 5
step_line = "train.py:18"
signal = "TERM"
ignore = ["first"]
experiment_budget = 0
"""
AT_THE_TOP = {"at_the_top": "if stop: save(epoch, batch); sys.exit(0)", "at_the_end": False}


def write(project, changes):
    (project.folder / "train.py").write_text(SCRIPT.format(**SOUND | changes))


def is_exact(project, signalled_steps):
    ends = project.final_weights
    return ends(([], {})) == ends(*(([], {"AT": each}) for each in signalled_steps), ([], {}))


def outcome_of(project, case):
    trainer = project.folder / "trainer.toml"
    trainer.write_text(TRAINER)
    done = project.call("run", "preempt", "--trainer", trainer, "--only", f"preempt/{case}", "--json")
    [result] = json.loads(done.stdout)["cases"]
    return result


@pytest.mark.parametrize(
    ("changes", "case", "signalled_steps", "status"),
    [
        ({}, "again", ["1", "3"], "PASS"),
        ({"offset": 0}, "again", ["1", "3"], "FAIL"),
        (AT_THE_TOP, "between_steps@to=group", ["2"], "PASS"),
        ({"position": "*divmod(step, 5)"}, "at_an_epochs_end@step=epoch_end", ["4"], "FAIL"),
    ],
)
def test_a_signal_comes_between_the_counted_steps(project, changes, case, signalled_steps, status):
    write(project, changes)
    assert is_exact(project, signalled_steps) == (status == "PASS")
    assert outcome_of(project, case)["status"] == status


IN_A_CLASS = """import os, pickle, signal, sys
import numpy as np
from model import Model, signal_at
os.makedirs('out', exist_ok=True)
model = pickle.load(open('out/last.pkl', 'rb')) if os.path.exists('out/last.pkl') else Model()
whole, stop = pickle.dumps(model), False
def save(data):
    with open('out/last.pkl', 'wb') as file: file.write(data)
def on_signal(*_):
    global stop
    {handler}
signal.signal(signal.SIGTERM, on_signal)



try:
    while model.step < 20 and not stop:
        signal_at('step', model.step)
        model.train()
        whole = pickle.dumps(model)
        if model.step % 5 == 0 or stop: save(whole)
except InterruptedError:
    save(pickle.dumps(model))
np.save('out/final.npy', model.layers)
"""
MODEL = """import os, signal
import numpy as np
def signal_at(phase, step):
    if os.environ.get('AT') == f'{phase} {step}': os.kill(os.getpid(), signal.SIGTERM)
class Model:
    def __init__(self):
        self.rng, self.layers, self.step = np.random.default_rng(0), [np.zeros(4), np.ones(4)], 0
    def train(self):
        x = self.rng.normal(size=4)
        signal_at('forward', self.step)
        for w in self.layers:
            w -= 0.05 * (w @ x - x.sum()) * x
        signal_at('update', self.step)
        self.step += 1
"""


@pytest.mark.parametrize("phase", ["forward", "update"])
@pytest.mark.parametrize(
    ("handler", "status"),
    [
        ("stop = True", "PASS"),
        ("save(whole); sys.exit(0)", "PASS"),
        ("save(pickle.dumps(model)); sys.exit(0)", "FAIL"),
        ("raise InterruptedError", "FAIL"),
    ],
)
def test_a_handler_that_saves_half_a_counted_step_fails(project, handler, status, phase):
    (project.folder / "train.py").write_text(IN_A_CLASS.format(handler=handler))
    (project.folder / "model.py").write_text(MODEL)
    assert is_exact(project, ["step 2"])
    assert is_exact(project, [f"{phase} 2"]) == (status == "PASS")
    result = outcome_of(project, f"inside_a_step@phase={phase}")
    assert result["status"] == status
    messages = " ".join(each["message"] for each in result["findings"])
    assert ("saved at once" in messages) == (status == "FAIL")


WITH_MOMENTUM = """import os, pickle, signal, sys
import numpy as np
os.makedirs('out', exist_ok=True)
w, v, step, rows, stop = np.zeros(4), np.zeros(4), 0, np.random.default_rng(0).normal(size=(20, 4)), False
if os.path.exists('out/last.pkl'): w, v, step = pickle.load(open('out/last.pkl', 'rb'))
def save(state):
    with open('out/last.pkl', 'wb') as file: pickle.dump({saved}, file)
def signal_at(phase):
    if f'{{phase}}{{step}}' in os.environ.get('AT', ''): os.kill(os.getpid(), signal.SIGTERM)
def set_flag(*_):
    global stop
    stop = True
def save_the_copy(*_): save(copy); sys.exit(0)
copy = w, v, step
signal.signal(signal.SIGTERM, {handler})
try:
    while step < 20:
        signal_at('step')
        copy, x = (w, v, step), rows[step]
        if stop: raise KeyboardInterrupt
        v = 0.9 * v + (w @ x - x.sum()) * x
        signal_at('backward')
        w, step = w - 0.02 * v, step + 1
        if step % 5 == 0: save((w, v, step))
except KeyboardInterrupt:
    save((w, v, step))
np.save('out/final.npy', w)
"""


@pytest.mark.parametrize(
    ("handler", "saved", "phase", "status"),
    [
        ("set_flag", "state", "step", "PASS"),
        ("set_flag", "state", "backward", "PASS"),
        ("set_flag", "(*state[:2], step + stop)", "step", "FAIL"),
        ("set_flag", "(*state[:2], step - stop)", "step", "FAIL"),
        ("save_the_copy", "state", "step", "PASS"),
        ("save_the_copy", "state", "backward", "PASS"),
        ("signal.default_int_handler", "state", "backward", "FAIL"),
    ],
)
def test_an_emergency_save_may_hold_either_end_of_its_step(project, handler, saved, phase, status):
    (project.folder / "train.py").write_text(WITH_MOMENTUM.format(handler=handler, saved=saved))
    assert is_exact(project, [f"{phase}2"]) == (status == "PASS")
    case = "between_steps@to=group" if phase == "step" else "inside_a_step@phase=backward"
    assert outcome_of(project, case)["status"] == status


# In `again`, both emergency saves hold step 0, which proves nothing.
@pytest.mark.parametrize(
    ("case", "status"), [("again", "SKIP"), ("then_killed", "PASS"), ("while_loading", "PASS")]
)
def test_a_saved_copy_is_allowed_for_in_every_later_run(project, case, status):
    (project.folder / "train.py").write_text(WITH_MOMENTUM.format(handler="save_the_copy", saved="state"))
    assert is_exact(project, ["step1", "step1", "step7"])
    assert outcome_of(project, case)["status"] == status


@FULL
def test_a_saved_copy_that_lacks_the_momentum_is_blamed_for_that_alone(project):
    saved = "(state[0], state[1] * (state is not copy), state[2])"
    (project.folder / "train.py").write_text(WITH_MOMENTUM.format(handler="save_the_copy", saved=saved))
    assert not is_exact(project, ["step2"])
    assert [(each["key"], each["verified"]) for each in project.check()["causes"]] == [("v", True)]


def test_a_script_that_treats_sigterm_as_ctrl_c_handles_it(project):
    script = WITH_MOMENTUM.format(handler="signal.default_int_handler", saved="state")
    (project.folder / "train.py").write_text(script)
    assert project.discover()["discovered"]["signal"] == "TERM"


def test_a_status_file_is_not_taken_for_the_save_in_which_the_signal_is_due(project):
    write(project, {"in_a_save": "signal.SIG_IGN"})
    assert [each["code"] for each in outcome_of(project, "in_its_own_save")["findings"]] == ["signal_ignored"]


def test_of_two_signals_the_one_that_saves_is_discovered(project):
    write(project, {"signal": "SIGUSR1"})
    discovered = project.discover()["discovered"]
    assert (discovered["signal"], discovered["total"]) == ("USR1", 20)


@FULL
def test_check_takes_any_exit_code_after_a_save(project):
    write(project, {"code": 1})
    assert is_exact(project, ["2"])
    report = project.check()
    assert report["status"] == "PASS"
    assert {each["name"]: each["status"] for each in report["cases"]}["preempt/then_killed"] == "PASS"
