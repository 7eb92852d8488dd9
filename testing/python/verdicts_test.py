"""What the harness concludes about edited copies of torch_exact.py."""

import re
import signal
import subprocess
import time
from pathlib import Path

import pytest
from conftest import ENVIRONMENT, TRAINERS, outcome

FULL = pytest.mark.full
LOOP = "            loss.backward()\n"
# The keys' biases have a true gradient of 0. With its default epsilon, Adam would blow their noise up.
NOISE = (
    LOOP
    + "            model.head.bias.grad += 1e-7 * __import__('random').SystemRandom().random()\n"
    + "            opt.param_groups[0]['eps'] = 1e-4\n"
)
FORWARD = "    saved = forward if args.wrapped else model\n"
WRAPPER = """
    class Compiled(nn.Module):
        def __init__(self):
            super().__init__()
            self.original_model = model

        def forward(self, batch):
            return self.original_model(batch)
{}
    model.temperature = 1.0
    forward = Compiled() if args.compile else model
    saved = model
"""
READS = """
        def __getattr__(self, name):
            return self._modules[name] if name == "original_model" else getattr(model, name)
"""
WRITES = """
        def __setattr__(self, name, value):
            super().__setattr__(name, value) if name == "original_model" else setattr(model, name, value)
"""


def edited(harness, *edits):
    source = (TRAINERS / "torch_exact.py").read_text()
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    script = harness.folder / "edited.py"
    script.write_text(source)
    return script


def processes_in(folder):
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if str(folder).encode() in (entry / "environ").read_bytes():
                found.append(entry.name)
        except OSError:
            continue
    return found


@pytest.mark.parametrize("more", ["", "probe = false"])
def test_a_script_that_ignores_its_resume_flag_fails(harness, more):
    script = edited(harness, "if args.resume:", "if False:")
    [case] = harness.cuts(harness.trainer(script, more=more), "7")
    assert outcome(case).startswith("FAIL step")
    assert ("versions" in case) == (not more)


def test_streams_that_training_never_draws_from_are_no_finding_even_if_saved(harness):
    script = edited(
        harness,
        '"batches_consumed": consumed',
        '"batches_consumed": consumed, "python": __import__("random").getstate()',
    )
    report = harness.run(harness.trainer(script), "--fast")
    assert report["status"] == "PASS"
    assert {case["family"] for case in report["cases"]} == {"classification", "restart", "roundtrip"}
    assert all(case["forked"] for case in report["cases"] if case["family"] == "restart")
    assert "python/1/5" in report["cases"][2]["ignored"]
    assert list((harness.folder / "work").iterdir()) == []


@pytest.mark.parametrize(
    ("flags", "more", "expected"),
    [
        ("", "", "INCONCLUSIVE"),
        ("", "rtol = 1e-3\natol = 1e-3", "PASS"),
        pytest.param("", 'rtol = "auto"', "PASS", marks=FULL),
        pytest.param("--unseeded", 'rtol = "auto"', "INCONCLUSIVE", marks=FULL),
        ("--omit data", "", "FAIL data"),
        pytest.param("--omit rng", "rtol = 1\natol = 1", "FAIL rng", marks=FULL),
        pytest.param("--omit optimizer", "rtol = 1\natol = 1", "FAIL optimizer", marks=FULL),
        pytest.param("--omit scheduler", "", "FAIL schedule", marks=FULL),
        pytest.param("--unseeded --omit rng", "", "FAIL rng", marks=FULL),
    ],
)
def test_a_trainer_that_does_not_repeat_itself_is_judged_on_what_does(harness, flags, more, expected):
    [case] = harness.cuts(harness.trainer(edited(harness, LOOP, NOISE), flags, more=more), "7")
    assert outcome(case) == expected
    if expected == "INCONCLUSIVE" and not flags:
        assert "use_deterministic_algorithms" in case["findings"][0]["remedy"]


SCHEDULE = "            sched.step()\n"
STEP = "            opt.step()\n"
RESUME = "    if args.resume:\n"
SAVE = '"batches_consumed": consumed'
LOAD = '        step = ckpt["step"]\n'


@FULL
@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        pytest.param(
            [
                RESUME,
                "    late = torch.optim.lr_scheduler.MultiStepLR(opt, [1000])\n" + RESUME,
                SCHEDULE,
                SCHEDULE + "            late.step()\n",
            ],
            "FAIL schedule",
            id="an unsaved scheduler whose milestone is yet to come",
        ),
        pytest.param(
            [
                RESUME,
                "    late = torch.optim.lr_scheduler.MultiStepLR(opt, [1000])\n" + RESUME,
                SCHEDULE,
                "            late.step()\n" + SCHEDULE,
            ],
            "PASS",
            id="an unsaved scheduler whose milestone the next one overwrites",
        ),
        pytest.param(
            [
                RESUME,
                "    ema = None\n" + RESUME,
                STEP,
                STEP + "            ema = ema or __import__('copy').deepcopy(model)\n"
                "            ema.head.bias.data.lerp_(model.head.bias.data, 0.1)\n",
            ],
            "FAIL ema",
            id="an unsaved average that is made after the first step",
        ),
        pytest.param(
            [
                RESUME,
                "    extra = nn.Parameter(torch.ones(2))\n"
                "    other = torch.optim.AdamW([extra], lr=0.5)\n" + RESUME,
                LOAD,
                LOAD + '        other.load_state_dict(ckpt["other"]); extra.data = ckpt["extra"]\n',
                STEP,
                STEP + "            if step % 2:\n"
                "                for _ in range(2):\n"
                "                    other.zero_grad(); extra.square().sum().backward(); other.step()\n",
                SAVE,
                SAVE + ', "other": other.state_dict(), "extra": extra.data',
            ],
            "PASS",
            id="a second optimizer that is loaded first and steps unevenly",
        ),
        pytest.param(
            [
                STEP,
                STEP + "            if step == 3: opt, sched = optimizer_and_schedule(model, args.total)\n",
            ],
            "PASS",
            id="an optimizer that is replaced during the run",
        ),
        pytest.param(
            [
                "def main():",
                "def noisy(forward, batch, step):\n    g = torch.Generator().manual_seed(step)\n"
                "    return forward(batch.masked_fill(torch.rand(batch.shape, generator=g) < 0.1, 0))\n"
                "def main():",
                "loss = forward(batch)",
                "loss = noisy(forward, batch, step)",
            ],
            "PASS",
            id="a generator that each call makes anew",
        ),
        pytest.param(
            [
                LOAD,
                LOAD + "        args.start_epoch = 1\n",
                RESUME,
                "    args.start_epoch = 0\n" + RESUME,
                SAVE,
                SAVE + ', "args": {k: str(v) for k, v in vars(args).items()}',
            ],
            "PASS",
            id="saved arguments that note the resume",
        ),
    ],
)
def test_an_edit_gets_its_verdict(harness, edits, expected):
    assert [outcome(case) for case in harness.cuts(harness.trainer(edited(harness, *edits)), "7")] == [
        expected
    ]


@FULL
def test_a_forked_run_still_shows_missing_seeding(harness):
    script = edited(harness, "torch.seed() if args.unseeded else torch.manual_seed(0)", "pass")
    case = harness.folder / "case.toml"
    case.write_text(
        "[runs.cold]\n[runs.a]\n[runs.b]\n"
        "[[expect]]\nin = 'a.checkpoint/model'\ndiffers_from = 'b.checkpoint/model'"
    )
    [result] = harness.run(harness.trainer(script), case, "--fast")["cases"]
    assert (result["status"], result["forked"]) == ("PASS", True)
    [result] = harness.cuts(harness.trainer(script), "7", "--fast")
    assert (result["status"], result["forked"]) == ("INCONCLUSIVE", False)
    assert "torch.manual_seed" in result["findings"][0]["remedy"]


@FULL
def test_a_failure_of_forked_runs_is_tried_again_in_fresh_processes(harness):
    script = edited(
        harness,
        "import argparse\n",
        "import argparse, sys\nLATE = 'torch' in sys.modules\n",
        "manual_seed(0)",
        "manual_seed(LATE)",
    )
    [case] = harness.cuts(harness.trainer(script), "7", "--fast")
    assert (case["status"], case["forked"]) == ("PASS", False)
    assert "fresh processes" in case["notes"][0]


@FULL
def test_forked_runs_leave_no_file_of_openmp_behind(harness):
    registers = (
        "import argparse, os, sys\n"
        "if 'torch' in sys.modules:\n"
        "    name = f'/dev/shm/__KMP_REGISTERED_LIB_{os.getpid()}_{os.getuid()}'\n"
        "    open(name, 'a').close()\n"
        "    print(name, file=open(f'{__file__}.names', 'a'), flush=True)\n"
    )
    script = edited(harness, "import argparse\n", registers)
    [case] = harness.cuts(harness.trainer(script, more="isolate = false"), "7", "--fast")
    assert (case["status"], case["forked"]) == ("PASS", True)
    names = Path(f"{script}.names").read_text().split()
    assert names
    assert not any(Path(name).exists() for name in names)


@FULL
@pytest.mark.parametrize(("before", "is_forked"), [("import argparse\n", False), ("import torch\n", True)])
def test_a_library_that_starts_a_thread_is_not_imported_before_a_fork(harness, before, is_forked):
    library = harness.folder / "site-packages/busy.py"
    library.parent.mkdir()
    library.write_text(
        "import threading, time\nthreading.Thread(target=time.sleep, args=[99], daemon=True).start()"
    )
    script = edited(harness, before, before + "import busy, threading; assert threading.active_count() > 1\n")
    words = ["restart/cuts", "--only", "*cut=1,compile=false", "--fast"]
    report = harness.run(harness.trainer(script), *words, PYTHONPATH=str(library.parent))
    assert [(case["status"], case["forked"]) for case in report["cases"]] == [("PASS", is_forked)]
    assert is_forked or "starts threads" in report["notes"][0]


@pytest.mark.parametrize(
    ("flags", "more", "expected"),
    [
        ("", "", "PASS"),
        pytest.param("--omit data", "", "FAIL data", marks=FULL),
        pytest.param("", "probe = false", "PASS", marks=FULL),
        pytest.param("--omit rng", "probe = false", "FAIL other", marks=FULL),
    ],
)
def test_a_script_with_no_stop_flag_is_ended_after_a_save_over_one_path(harness, flags, more, expected):
    source = (TRAINERS / "torch_exact.py").read_text()
    save = re.search(r"    (torch\.save\(.*?last\.pt\",?\s*\))", source, re.DOTALL)[1]
    script = edited(
        harness, save, "pass", "if step == stop:", f"if step % 4 == 0: {save}\n            if step == stop:"
    )
    [case] = harness.cuts(harness.trainer(script, flags, more=more, stop=""), "6")
    assert outcome(case) == expected
    assert all("after step 8" in finding["message"] for finding in case["findings"])


@pytest.mark.parametrize(
    ("methods", "expected"),
    [
        pytest.param(READS + WRITES, ["PASS", "PASS"], marks=FULL),
        (READS, ["PASS", "FAIL"]),
        pytest.param("", ["FAIL", "FAIL"], marks=FULL),
    ],
    ids=["both", "reads", "neither"],
)
def test_a_users_wrapper_is_held_to_forwarding_reads_and_writes(harness, methods, expected):
    script = edited(harness, FORWARD, WRAPPER.format(methods))
    trainer = harness.trainer(script, more="options.compile = '--compile eager'")
    cases = harness.run(trainer, "delegation", "--only", "*/wrapper_forwards*")["cases"]
    assert [case["status"] for case in cases] == expected
    assert all("Compiled." in finding["key"] for case in cases for finding in case["findings"])


@FULL
def test_the_delegation_family_runs_on_torch_compile(harness):
    exact = harness.run(
        harness.trainer("torch_exact", more="options.compile = '--compile eager'"), "delegation", "--fast"
    )
    assert [case["status"] for case in exact["cases"]] == ["PASS"] * 6
    leaky = harness.run(
        harness.trainer("torch_exact", "--wrapped", more="options.compile = '--compile eager'"), "delegation"
    )
    assert [outcome(case) for case in leaky["cases"]][:4] == ["FAIL keys", "PASS", "FAIL keys", "FAIL keys"]


def test_the_probe_answers_a_cases_attribute_requests(harness):
    case = harness.folder / "case.toml"
    case.write_text(
        "[runs.a]\noptions.compile = true\nattributes = [{ set = 'tag', value = 3 }, "
        "{ get = 'tag', on = 'model' },"
        "{ get = 'head.out_features', as = 'width', when = 'end' }, { get = 'nothing' }]\n"
        "[[expect]]\nin = 'a.attributes'\nvalues = { tag = 3, width = 32 }\n"
        "[[expect]]\nrun = 'a'\nrejects.nothing = 'AttributeError'"
    )
    assert (
        harness.run(harness.trainer("torch_exact", more="options.compile = '--compile eager'"), case)[
            "status"
        ]
        == "PASS"
    )


@FULL
def test_a_lenient_load_shows_in_the_key_coverage(harness):
    script = edited(
        harness,
        'ckpt["model"], strict',
        '{k: v for k, v in ckpt["model"].items() if k != "head.bias"}, strict',
    )
    [case] = harness.run(harness.trainer(script, "--lenient"), "classification/real_resume")["cases"]
    assert case["findings"][0]["facts"]["missing_targets"] == ["head.bias"]


@FULL
def test_a_probe_that_fails_steps_aside_and_says_so(harness):
    script = edited(
        harness,
        FORWARD,
        FORWARD + "    __import__('ckptcheck_probe').adapters.pytorch.state.digest_later = None\n",
    )
    [case] = harness.cuts(harness.trainer(script), "7")
    assert case["status"] == "PASS"
    assert "rng" in case["unobserved"]
    assert "TypeError" in case["notes"][0]


@FULL
def test_a_hung_resume_times_out_with_the_tail_of_its_log(harness):
    script = edited(
        harness,
        "if args.resume:",
        "if args.resume:\n        print('waiting for a lock'); __import__('time').sleep(600)",
    )
    case = harness.folder / "case.toml"
    case.write_text(
        "[runs.a]\nstop = 2\n[runs.b]\nresume = 'a'\ntimeout = 20\n[[expect]]\nrun = 'b'\nrestores = 'a'"
    )
    [finding] = harness.run(harness.trainer(script), case)["cases"][0]["findings"]
    assert (finding["code"], finding["facts"]["log"]) == ("timed_out", "waiting for a lock")


@FULL
def test_ctrl_c_leaves_no_process_behind_even_of_forked_ranks(harness):
    script = harness.folder / "dcp_torchrun.py"
    hang = "if args.resume:\n        __import__('signal').signal(15, lambda *_: 0); "
    hang += "Path('hanging').touch(); __import__('time').sleep(600)"
    script.write_text((TRAINERS / script.name).read_text().replace("if args.resume:", hang))
    trainer = harness.trainer("dcp_torchrun", more="writable = '.'")
    trainer.write_text(trainer.read_text().replace(str(TRAINERS / script.name), script.name))
    command = harness.command(trainer, "roundtrip/whole_state", "--fast")
    with subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.DEVNULL) as process:
        while not (harness.folder / "hanging").exists() and process.poll() is None:
            time.sleep(0.1)
        assert len(processes_in(harness.folder)) >= 5
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    assert processes_in(harness.folder) == []
