"""NumPy scripts whose live state differs after a resume. A long plain run says which of them are faulty."""

import json
import shutil
import subprocess
import textwrap

import pytest
from conftest import ENVIRONMENT, PROGRAM
from kinds_test import PARTS, plain_run, write_trainer

HALVE = "rate /= 2"
STOPPER = """
class Stopper:
    __slots__ = ('bad', 'patience')
    def __init__(self): self.bad, self.patience = 0, 900
    def tick(self):
        self.bad += 1
        return self.bad >= self.patience
stopper = Stopper()"""
EVERY = """
def every(period):
    calls = 0
    def tick():
        nonlocal calls
        calls += 1
        return calls % period == 0
    return tick
hooks = {'decay': every(350)}"""
PHASES = """
def phases():
    while True:
        for _ in range(150): yield False
        yield True
phase = phases()"""
SHARED = {
    "setup": "stats = dict(seen=0); watchers = dict(decay=stats)",
    "state": "dict(stats=stats)",
    "each": f"stats['seen'] += 1\n    if watchers['decay']['seen'] == 40: {HALVE}",
}
STREAM = {
    "setup": "stream = open(__file__, 'rb')",
    "each": "if step % 90 == 2: w = w + sum(stream.read(9)) / 1e3",
}
RECENT = {
    "setup": "recent = []",
    "state": "dict(recent=recent)",
    "each": "recent = [*recent[-19:], (step, loss)]\n    w = w + recent[0][1] / 1e3",
}
METER = {"setup": "meter = dict(sum=0.0, count=0)", "each": "meter['sum'] += loss; meter['count'] += 1"}
# The variable that must be named, what became of it, and the step at which it bites.
FAULTY = {
    "a patience in slots": (
        ("stopper.bad", "never_saved", 900),
        {"setup": STOPPER, "each": "if stopper.tick(): break"},
    ),
    "a count in a closure": (
        ("hooks.decay.calls", "never_saved", 351),
        {"setup": EVERY, "each": f"if hooks['decay'](): {HALVE}"},
    ),
    "the position of a generator": (
        ("phase.<iterator 1>", "never_saved", 152),
        {"setup": PHASES, "each": f"if next(phase): {HALVE}"},
    ),
    "a countdown": (
        ("left", "never_saved", 301),
        {"setup": "left = 300", "each": f"left -= 1\n    if not left: {HALVE}"},
    ),
    "counts in a Counter": (
        ("seen", "never_saved", 301),
        {
            "setup": "import collections; seen = collections.Counter()",
            "each": f"seen[step % 2] += 1\n    if seen[0] == 150 and step % 2 == 0: {HALVE}",
        },
    ),
    "an array of Python's": (
        ("losses", "never_saved", 201),
        {
            "setup": "import array; losses = array.array('d')",
            "each": f"losses.append(loss)\n    if len(losses) == 200: {HALVE}",
        },
    ),
    "a list of arrays": (
        ("anchors", "never_saved", 201),
        {
            "setup": "anchors = [np.zeros(4), np.zeros(4)]",
            "each": "if step <= 2: anchors[step - 1] = w\n    if step == 200: w = w + sum(anchors)",
        },
    ),
    "a count of itertools": (
        ("ticks", "never_saved", 202),
        {"setup": "import itertools; ticks = itertools.count()", "each": f"if next(ticks) == 200: {HALVE}"},
    ),
    "a class's own attribute": (
        ("Clock.now", "never_saved", 61),
        {"setup": "class Clock: now = 0", "each": f"Clock.now += 1\n    if Clock.now == 60: {HALVE}"},
    ),
    "a buffer that is first sampled late": (
        ("replay", "never_saved", 301),
        {"setup": "replay = []", "each": "replay.append(w)\n    if step > 300: w = (w + replay[0]) / 2"},
    ),
    "an RNG that is drawn from rarely": (
        ("own", "never_saved", 100),
        {
            "setup": "own = random.Random(1); args.resume or own.random()",
            "each": "if step % 100 == 0: w = w + own.random()",
        },
    ),
    "a count that is saved and not loaded": (
        ("n", "never_loaded", 41),
        {"state": "dict(n=n)", "each": f"n += 1\n    if n == 40: {HALVE}"},
    ),
    "a count that is loaded and then set again": (
        ("n", "overwritten", 41),
        {"state": "dict(n=n)", "load": "n = ck['n']\nn = 0", "each": f"n += 1\n    if n == 40: {HALVE}"},
    ),
    "a count that is loaded into a local": (
        ("n", "loaded_into_a_copy", 41),
        {
            "setup": "def load(ck):\n    n = ck['n']\n    return n",
            "state": "dict(n=n)",
            "load": "load(ck)",
            "each": f"n += 1\n    if n == 40: {HALVE}",
        },
    ),
    "a list in a default argument": (
        ("note.seen", "never_saved", 41),
        {
            "setup": "def note(x, seen=[], y=0): seen.append(x); return len(seen)",
            "each": f"if note(loss) == 40: {HALVE}",
        },
    ),
    "a list in a keyword's default": (
        ("note.seen", "never_saved", 41),
        {
            "setup": "def note(x, *, seen=[]): seen.append(x); return len(seen)",
            "each": f"if note(loss) == 40: {HALVE}",
        },
    ),
    "the offset of a file that is read rarely": (("stream.offset", "never_saved", 92), STREAM),
    "a load that parts a second name from the first": (
        ("watchers.decay", "loaded_into_a_copy", 41),
        {**SHARED, "load": "stats = ck['stats']"},
    ),
    "a load that parts the first name from a second": (
        ("watchers.decay", "loaded_into_a_copy", 41),
        {**SHARED, "load": "watchers['decay'] = ck['stats']"},
    ),
    "records that are loaded in reverse": (
        ("recent", "never_loaded", 8),
        {**RECENT, "load": "recent = ck['recent'][::-1]"},
    ),
    "a velocity that is set to zero": (("velocity", "overwritten", 8), {"load": "velocity = velocity * 0"}),
    "a count beside a meter and an offset": (
        ("n", "never_saved", 41),
        {
            "setup": METER["setup"] + "; base = own = 0",
            "load": "base = step",
            "each": f"{METER['each']}; n += 1; own += 1\n    rate *= 0.999 if base + own > 20 else 1\n"
            f"    if n == 40: {HALVE}",
        },
    ),
}
# The variable that differs, and its disposition.
EXACT = {
    "a count for each thread that only feeds a message": (
        ("own.calls", "inert"),
        {"setup": "import threading; own = threading.local(); own.calls = 0", "each": "own.calls += 1"},
    ),
    "a loss meter that is saved": (("meter.sum", "inert"), {**METER, "state": "dict(meter=meter)"}),
    "a saved loss meter with a guard against divergence": (
        ("meter.sum", "inert"),
        {
            **METER,
            "state": "dict(k=meter['sum'])",
            "each": METER["each"] + "\n    if meter['sum'] / meter['count'] > 1000: sys.exit('diverged')",
        },
    ),
    "a second name that only feeds a message": (
        ("watchers.decay.seen", "inert"),
        {**SHARED, "load": "stats = ck['stats']", "each": "stats['seen'] += 1; print(watchers['decay'])"},
    ),
    "a file that is positioned before each read": (
        ("stream.offset", "inert"),
        {**STREAM, "each": "if step % 90 == 2: stream.seek(step); w = w + sum(stream.read(9)) / 1e3"},
    ),
    "a count of restarts": (("n", "inert"), {"state": "dict(n=n)", "load": "n = ck['n'] + 1"}),
    "a count with an offset": (
        ("n", "equivalent"),
        {
            "setup": "base = 0",
            "load": "base = step",
            "each": f"n += 1\n    if base + n == 40: {HALVE}\n    rate *= 0.9999 ** (base + n > 500)",
        },
    ),
    "a pure cache": (
        ("extra", "equivalent"),
        {"each": "k = step % 3 if step > 5 else 9; w = w + extra.setdefault(k, k / 1e3)"},
    ),
    "a stream that picks what to print": (
        ("rng/python", "inert"),
        {"setup": "random.seed(0)", "each": "if random.random() < 0.1: print(loss)"},
    ),
}


def judged(harness, parts, more=""):
    trainer = write_trainer(harness.folder, PARTS | parts)
    trainer.write_text(trainer.read_text() + more)
    report = harness.run(trainer, "restart/cuts", "--only", "*compile=false", "--cuts", "7", "--keep")
    [case] = report["cases"]
    return case, report["causes"]


def is_exact(harness, parts, total=1000):
    write_trainer(harness.folder, PARTS | parts)
    runs = [plain_run(harness.folder, PARTS | parts, total, stops) for stops in ([total], [7, total])]
    # The weights forget an early difference, and the log does not.
    logs = [(harness.folder / f"out-{total}-{count}/metrics.jsonl").read_text() for count in (1, 2)]
    return runs[0] == runs[1] and logs[0] == logs[1]


def assert_is_judged_alike_again(harness, case):
    moved = shutil.move(case["folder"], harness.folder / "moved")
    again = subprocess.run([PROGRAM, "judge", moved, "--json"], env=ENVIRONMENT, capture_output=True)
    assert json.loads(again.stdout)["cases"] == [case | {"folder": str(moved)}]


@pytest.mark.parametrize("name", FAULTY)
def test_lost_state_is_named_and_verified_however_late_it_acts(harness, name):
    (variable, fate, step), parts = FAULTY[name]
    assert not is_exact(harness, parts)
    case, [cause] = judged(harness, parts)
    assert (case["status"], cause["key"], cause["verified"]) == ("FAIL", variable, True)
    assert (cause["facts"]["fate"], cause["source"]["file"]) == (fate, str(harness.folder / "train.py"))
    assert abs(cause["step"] - step) <= 1
    assert_is_judged_alike_again(harness, case)


@pytest.mark.parametrize("name", EXACT)
def test_state_that_differs_and_changes_nothing_passes_with_its_evidence(harness, name):
    (variable, disposition), parts = EXACT[name]
    assert is_exact(harness, parts)
    case, _ = judged(harness, parts)
    assert case["status"] == "PASS"
    assert {each["key"]: each["disposition"] for each in case["dispositions"]}[variable] == disposition
    assert_is_judged_alike_again(harness, case)


def test_a_cause_gives_its_line_and_its_value_in_both_runs(harness):
    _, [cause] = judged(harness, FAULTY["a patience in slots"][1])
    lines = (harness.folder / "train.py").read_text().splitlines()
    assert lines[cause["source"]["line"] - 1].strip() == "self.bad += 1"
    assert (
        f"`stopper.bad` (train.py:{cause['source']['line']}) is 0 after the resume and 7 in"
        in cause["message"]
    )
    assert "It decides when training stops" in cause["message"]


def test_a_remedy_finds_a_list_and_an_abbreviated_key_in_the_checkpoint(harness):
    parts = {
        "setup": "losses = []; counter = 0",
        "state": "dict(history=losses, count=counter)",
        "each": f"losses.append(loss); counter += 1\n    if len(losses) == 9 or counter == 11: {HALVE}",
    }
    _, causes = judged(harness, parts)
    assert {each["key"]: each["remedy"].split('"')[1] for each in causes} == {
        "losses": "history",
        "counter": "count",
    }


def test_a_remedy_names_the_key_of_a_whole_rng_state(harness):
    parts = {
        "setup": "own = np.random.default_rng(1)",
        "state": "dict(noise=own.bit_generator.state)",
        "each": "w = w + own.random()",
    }
    _, [cause] = judged(harness, parts)
    assert 'The checkpoint has it as "noise",' in cause["remedy"]


def test_an_early_loss_does_not_hide_a_late_one(harness):
    parts = {"load": "velocity = velocity * 0", "each": f"n += 1\n    if n == 100: {HALVE}"}
    _, causes = judged(harness, parts)
    assert [(each["key"], each["verified"]) for each in causes] == [("velocity", True), ("n", True)]


@pytest.mark.parametrize(("count", "status"), [("n", "FAIL"), ("base + n", "PASS")])
def test_a_threshold_beyond_any_run_is_reached_by_moving_the_counts(harness, count, status):
    parts = {"setup": "base = 0", "load": "base = step", "each": f"n += 1\n    if {count} == 60_000: {HALVE}"}
    assert is_exact(harness, parts, 60_100) == (status == "PASS")
    case, causes = judged(harness, parts)
    assert case["status"] == status
    assert [(each["key"], 60_000 <= each["step"] < 60_100) for each in causes] == [("n", True)] * (
        status == "FAIL"
    )


@pytest.mark.parametrize(
    ("load", "status"), [("stats = ck['stats']", "FAIL"), ("stats.update(ck['stats'])", "PASS")]
)
def test_a_second_name_is_compared_although_nothing_else_differs(harness, load, status):
    parts = {**SHARED, "load": load, "each": SHARED["each"].replace("40", "3000")}
    assert is_exact(harness, parts, 3100) == (status == "PASS")
    assert judged(harness, parts)[0]["status"] == status


def test_a_count_in_a_generator_that_only_a_loop_holds_is_not_missed(harness):
    loop = """
def rates():
    made = 0
    while True:
        made += 1
        yield made == 2 ** 13"""
    trainer = write_trainer(harness.folder, PARTS | {"setup": loop, "each": f"if halves: {HALVE}"})
    script = harness.folder / "train.py"
    head = "for halves in rates():\n    if step >= args.stop: break"
    script.write_text(script.read_text().replace("while step < args.stop:", head))
    assert plain_run(harness.folder, PARTS, 8200, [8200]) != plain_run(harness.folder, PARTS, 8200, [7, 8200])
    [case] = harness.cuts(trainer, "7")
    assert case["status"] == "FAIL"
    assert "`rates().made`" in case["findings"][0]["message"]


def test_a_local_of_a_function_that_returns_before_the_save_is_named(harness):
    trainer = write_trainer(harness.folder, PARTS | {"each": f"made += 1\n    if made == 300: {HALVE}"})
    script = harness.folder / "train.py"
    before, loop = script.read_text().split("while step < args.stop:")
    body = textwrap.indent("while step < args.stop:" + loop.split("\nsave()")[0], "    ")
    script.write_text(
        f"{before}def train():\n    global w, velocity, step, rate\n    made = 0\n{body}\ntrain()\nsave()\n"
    )
    assert plain_run(harness.folder, PARTS, 320, [320]) != plain_run(harness.folder, PARTS, 320, [7, 320])
    [case] = harness.cuts(trainer, "7")
    assert (case["status"], case["findings"][0]["key"]) == ("FAIL", "made")


def test_keys_that_json_turned_into_strings_are_named(harness):
    parts = {
        "setup": "extra = {} if args.resume else {1: 0.5}",
        "state": "dict(k=json.dumps(extra))",
        "load": "extra = json.loads(ck['k'])",
        "each": "if step == 200: rate *= extra.get(1, 1)",
    }
    assert not is_exact(harness, parts)
    _, causes = judged(harness, parts)
    assert [(each["key"], each["verified"]) for each in causes] == [("extra", True)]


def test_a_gap_of_a_whole_period_excuses_only_its_own_cut(harness):
    parts = {"each": "n += 1\n    if n % 3 == 0 and step > 100: rate *= 0.99"}
    assert not is_exact(harness, parts)
    cases = harness.cuts(write_trainer(harness.folder, PARTS | parts), "6,7", "--jobs", "1")
    assert [each["status"] for each in cases] == ["PASS", "FAIL"]


def test_a_buffer_that_no_experiment_can_fill_is_unproven_until_it_is_declared(harness):
    parts = {
        "setup": "replay = []",
        "each": "replay.append(loss)\n    if len(replay) > 10**6 or len(replay) > 900000: w = w * replay[0]",
    }
    case, _ = judged(harness, parts)
    [finding] = case["findings"]
    assert (case["status"], finding["code"]) == ("INCONCLUSIVE", "unproven")
    assert judged(harness, parts, finding["facts"]["ignore"])[0]["status"] == "PASS"


def test_without_a_budget_what_differs_is_unproven(harness):
    case, _ = judged(harness, METER, "experiment_budget = 0")
    assert (case["status"], case["findings"][0]["facts"]["ignore"]) == (
        "INCONCLUSIVE",
        'ignore = ["meter.count", "meter.sum"]',
    )


def test_a_crash_of_a_longer_resume_is_no_fail(harness):
    parts = {"each": "n += 1\n    if step == 100: assert n == step"}
    case, _ = judged(harness, parts)
    assert (case["status"], case["findings"][0]["code"]) == ("INCONCLUSIVE", "unproven")
    assert "AssertionError" in case["findings"][0]["message"]


def test_no_string_of_the_scripts_is_kept_and_none_of_its_code_is_run(harness):
    trap = (
        "class Trap(dict):\n"
        "    def sprung(self, *_): os._exit(9)\n"
        "    __getattr__ = __iter__ = __len__ = __repr__ = __eq__ = __bool__ = items = keys = sprung\n"
        "    __class__ = __dict__ = lazy = property(sprung)\n"
        "trap = Trap(a=[1]); word = 'patient-' + str(4711 * 3); records = {word: [word]}\n"
        "import threading; own = threading.local(); setattr(own, word, 1)\n"
        "huge = [[word] * 1000 for _ in range(1000)]; loop = []; loop.append(loop)"
    )
    case, _ = judged(harness, {**METER, "setup": trap + "\n" + METER["setup"]})
    assert (case["status"], case["notes"], case["left_out"]) == ("PASS", [], ["huge"])
    files = [path for path in (harness.folder / "work").rglob("*") if path.is_file()]
    assert any(path.suffix == ".census" for path in files)
    assert not [path for path in files if b"patient-14133" in path.read_bytes()]


def test_an_experiment_changes_no_path(harness):
    parts = {
        "setup": "old = []",
        "each": "n += 1; old.append((n, at(f'log-{step}.txt'))); put(f'log-{step}.txt', '')\n"
        "    if len(old) > 2: os.remove(old.pop(0)[1])\n"
        f"    if n == 30: {HALVE}",
    }
    _, causes = judged(harness, parts)
    assert [each["key"] for each in causes] == ["n"]
