"""NumPy scripts whose late-acting state no plain attribute shows. A long plain run gives the truth."""

from pathlib import Path

import pytest
from live_state_test import EVERY, HALVE, assert_is_judged_alike_again, is_exact, judged


def count(setup, place, at=60, condition=""):
    return {"setup": setup, "each": f"{place} += 1\n    if {condition or place} == {at}: {HALVE}"}


def rarely(setup, number):
    return {"setup": setup, "each": f"if step % 90 == 2: w = w + {number} / 1e2"}


def full(*values):
    return pytest.param(*values, marks=pytest.mark.full)


OWN = "import threading\nclass Own(threading.local):\n    def __init__(self): self.calls = 0\nown = Own()"
CALLS = "import contextvars; calls = contextvars.ContextVar('calls', default=0)"
CACHED = """import functools
class Stats: calls = 0
@functools.lru_cache({})
def stats(name): return Stats()
for name in sorted('ab', reverse=bool(args.resume)): stats(name)"""
WORKER = """import queue, threading
ask, tell = queue.Queue(), queue.Queue()
def work():
    made = 0
    while True:
        ask.get(); made += 1; tell.put(made == 60)
threading.Thread(target=work, daemon=True).start()"""
MIDDLE = "visits[len(visits) // 2 + step % 20 * 7 + 1]"
AT_MIDDLE = "visits[len(visits) // 2 + 8]"
LISTED = [
    ("own.calls", count(OWN, "own.calls")),
    (
        "calls.value",
        {"setup": CALLS, "each": f"calls.set(calls.get() + 1)\n    if calls.get() == 60: {HALVE}"},
    ),
    ("stats.<result 2a97>.calls", count(CACHED.format(None), "stats('a').calls")),
    full("stats.<result 2a97>.calls", count(CACHED.format(8), "stats('a').calls")),
    ("draw.self", rarely("draw = random.Random(3).random", "draw()")),
    full("tick.self", rarely("import itertools; tick = itertools.count().__next__", "tick()")),
    ("shared.value", count("import multiprocessing as mp; shared = mp.Value('i', 0)", "shared.value")),
    full("shared.items", count("import multiprocessing as mp; shared = mp.Array('d', 3)", "shared[1]")),
    (
        "seeds",
        rarely("seeds = np.random.SeedSequence(3)", "np.random.default_rng(seeds.spawn(1)[0]).random()"),
    ),
    full("bits", rarely("bits = np.random.PCG64(3)", "np.random.Generator(bits).random()")),
    ("order", rarely("order = iter(np.arange(99.0))", "next(order)")),
    full("order", rarely("order = reversed(np.arange(99.0))", "next(order)")),
    full("order", rarely("order = reversed([*range(99)])", "next(order)")),
    full("order", rarely("order = iter({i: i for i in range(99)}.values())", "next(order)")),
    full("A.f.calls", count("class A:\n    @staticmethod\n    def f(): pass\nA.f.calls = 0", "A.f.calls")),
    full("__calls", count("__calls = 0", "__calls")),
    ("visits", count("visits = {i: 0 for i in range(1000)}", MIDDLE, 4, AT_MIDDLE)),
    full("visits", count("visits = [0] * 50_000", MIDDLE, 4, AT_MIDDLE)),
    full("visits", count("visits = [[0] for _ in range(1000)]", MIDDLE + "[0]", 4, AT_MIDDLE + "[0]")),
    ("visits", count("visits = np.zeros(2_000_000)", "visits[1_000_003]")),
]
DATABASE = "import sqlite3; db = sqlite3.connect(':memory:'); db.execute('create table t(x)')"
UNREAD = [
    ("`lines`", rarely("lines = open(__file__)", "len(next(lines))")),
    ("`lengths.<iterator 1>`", rarely("lengths = map(len, open(__file__))", "next(lengths)")),
    full(
        "`shared.items`", count("import multiprocessing as mp; shared = mp.RawArray('d', 10**6)", "shared[1]")
    ),
    ("other threads", {"setup": WORKER, "each": f"ask.put(1)\n    if tell.get(): {HALVE}"}),
    full(
        "`grid`", rarely("import itertools; grid = itertools.product(range(9), range(9))", "sum(next(grid))")
    ),
    full("`db`", rarely(DATABASE, "db.execute('insert into t values (1)').lastrowid")),
    full("`streams`", rarely("streams = [random.Random(i) for i in range(300)]", "streams[150].random()")),
    full("`hooks`", {"setup": EVERY.replace("'decay'", "(1, 2)"), "each": f"if hooks[1, 2](): {HALVE}"}),
    full("`table`", count("table = np.zeros(3, dtype=object)", "table[1]")),
]


@pytest.mark.parametrize(("variable", "parts"), LISTED)
def test_state_in_any_holder_or_in_the_middle_of_a_table_is_named_and_verified(harness, variable, parts):
    assert not is_exact(harness, parts, 200)
    case, [cause] = judged(harness, parts)
    assert (case["status"], cause["key"], cause["verified"], case["left_out"]) == ("FAIL", variable, True, [])


@pytest.mark.parametrize(("place", "parts"), UNREAD)
def test_state_that_the_census_cannot_read_is_caught_by_a_longer_resume(harness, place, parts):
    assert not is_exact(harness, parts, 400)
    case, [cause] = judged(harness, parts)
    assert (case["status"], cause["verified"]) == ("FAIL", False)
    assert f"The census could not read all of {place}." in cause["message"]
    assert_is_judged_alike_again(harness, case)


@pytest.mark.parametrize(
    ("left_out", "parts"),
    [
        (["lines"], rarely("lines = open(__file__)", "(lines.seek(0) or len(next(lines)))")),
        (
            [],
            {
                "setup": "log = open(at('log.txt'), 'a'); logger = logging.getLogger()",
                "each": "log.write('.')",
            },
        ),
        (
            [],
            count("visits = {i: 0 for i in range(1000)}", MIDDLE, 4, AT_MIDDLE)
            | {"state": "dict(k=visits)", "load": "visits = dict(reversed(ck['k'].items()))"},
        ),
    ],
)
def test_a_resume_that_needs_none_of_it_or_restores_it_passes(harness, left_out, parts):
    assert is_exact(harness, parts, 200)
    case, _ = judged(harness, parts)
    assert (case["status"], case["left_out"]) == ("PASS", left_out)
    assert not [each for each in case["dispositions"] if each["key"] == "visits"]


STAGE = {
    "each": "if step == 3: os.environ['STAGE'] = 'second'\n"
    f"    if step == 90 and os.environ.get('STAGE'): {HALVE}"
}


def test_a_lost_environment_variable_fails_and_its_text_is_not_kept(harness):
    assert not is_exact(harness, STAGE, 200)
    case, [cause] = judged(harness, STAGE)
    assert (case["status"], cause["verified"]) == ("FAIL", False)
    assert "STAGE" in cause["message"]
    assert not [each for each in Path(case["folder"]).rglob("*.census") if "second" in each.read_text()]


@pytest.mark.parametrize(
    "parts",
    [
        STAGE | {"load": "os.environ['STAGE'] = 'second'"},
        {"setup": "os.environ['MASTER_PORT'] = str(os.getpid()); os.environ['LOG_DIR'] = args.out"},
        {"setup": "os.environ['WANDB_RESUME'] = 'must' if args.resume else 'never'"},
    ],
)
def test_an_environment_variable_that_is_set_again_or_steers_nothing_passes(harness, parts):
    assert is_exact(harness, parts, 200)
    assert judged(harness, parts)[0]["status"] == "PASS"


def test_streams_that_are_spawned_in_training_count_and_those_of_a_fresh_start_do_not(harness):
    parts = rarely("parent = np.random.default_rng(3)", "parent.spawn(1)[0].random()")
    assert not is_exact(harness, parts, 200)
    case, [cause] = judged(harness, parts)
    assert case["status"] == "FAIL"
    assert "a difference in `parent.n_children_spawned`" in cause["message"]

    parts = {"setup": "args.resume or rng.spawn(2)"}
    assert is_exact(harness, parts, 100)
    assert judged(harness, parts)[0]["status"] == "PASS"


def test_records_whose_keys_were_saved_in_another_order_are_no_suspect(harness):
    parts = {
        "setup": "records = [dict(step=i, loss=0.5) for i in range(200)]",
        "state": "dict(k=json.dumps(records, sort_keys=True))",
        "load": "records = json.loads(ck['k'])",
    }
    case, _ = judged(harness, parts)
    assert case["status"] == "PASS"
    assert "records" not in [each["key"] for each in case["dispositions"]]
