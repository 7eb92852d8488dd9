"""The measured behaviour of the six scripts in fixtures/trainers/: docs/fix-a-resume.md."""

import json
import subprocess

import pytest
from conftest import ENVIRONMENT, PROGRAM, TRAINERS, outcome

FULL = pytest.mark.full
EXACT = ["PASS"] * 11
COMPILE = "--compile aot_eager"
WRAPPED = "--compile eager --wrapped"


def row(script, flags, cuts, *expected, resume=None, marks=FULL):
    name = f"{script} {flags}" + ("" if resume is None else f", resumed with '{resume}'") + f" at {cuts}"
    return pytest.param(script, flags, resume, cuts, list(expected), id=name, marks=marks)


@pytest.mark.parametrize(
    ("script", "flags", "resume", "cuts", "expected"),
    [
        row("torch_tutorial", "", "7", "FAIL schedule rng data", marks=()),
        row("torch_tutorial", "", "5", "FAIL schedule rng data"),
        row("torch_exact", "", "5,7", "PASS", "PASS"),
        row("torch_exact", "", "all", *EXACT),
        row("torch_exact", "--omit rng", "7", "FAIL rng"),
        row("torch_exact", "--omit data", "7", "FAIL data"),
        row("torch_exact", "--omit optimizer", "7", "FAIL optimizer", marks=()),
        row("torch_exact", "--omit scheduler", "7,11", "FAIL schedule", "FAIL schedule"),
        row("torch_exact", COMPILE, "5,7", "PASS", "PASS"),
        row("torch_exact", COMPILE, "7", "PASS", resume=""),
        row("torch_exact", "", "7", "PASS", resume=COMPILE),
        row("torch_exact", WRAPPED, "7", "PASS"),
        row("torch_exact", WRAPPED, "7", "FAIL keys", resume=""),
        row("torch_exact", WRAPPED, "7", "FAIL keys weights", resume="--lenient", marks=()),
        row("torch_exact", "--unseeded", "7", "INCONCLUSIVE"),
        row("hf_trainer", "", "3,5,7", "PASS", "PASS", "PASS"),
        row("hf_trainer", "", "all", *EXACT),
        row("hf_trainer", "--accum 2", "all", *EXACT),
        row("hf_trainer", "--lora", "5,7", "PASS", "PASS"),
        row("hf_trainer", "--noise", "7", "FAIL rng", marks=()),
        row("hf_trainer", "--noise", "5,10", "PASS", "PASS"),
        row("hf_trainer", "--late-seed", "7", "INCONCLUSIVE"),
        row("lightning_trainer", "", "5,7", "FAIL rng data", "FAIL rng data"),
        row("lightning_trainer", "--fix rng", "5,7", "FAIL data", "FAIL data"),
        row("lightning_trainer", "--fix rng+data", "5", "PASS", marks=()),
        row("lightning_trainer", "--fix rng+data", "all", *EXACT),
        row("lightning_trainer", "--fix rng+data --save after-fit", "all", *EXACT),
        row("accelerate_loop", "", "7", "FAIL data", marks=()),
        row("accelerate_loop", "", "5,10", "PASS", "PASS"),
        row("accelerate_loop", "--fix seedable", "5,7", "PASS", "FAIL rng"),
        row("accelerate_loop", "--fix full", "all", *EXACT),
        row("dcp_torchrun", "", "5,7", "PASS", "PASS"),
        row("dcp_torchrun", "--fsdp", "5,7", "PASS", "PASS"),
        row("dcp_torchrun", "--no-dropout", "7", "PASS"),
        row("dcp_torchrun", "--no-dropout --rng none", "7", "PASS"),
    ],
)
def test_the_verdict_and_the_component_are_right(request, harness, script, flags, resume, cuts, expected):
    fast = ["--fast"] if request.node.get_closest_marker("full") else []
    cases = harness.cuts(harness.trainer(script, flags, resume), cuts, *fast)
    assert [outcome(case) for case in cases] == expected


@FULL
def test_lightning_gives_step_8_the_batch_of_step_1(harness):
    [case] = harness.cuts(harness.trainer("lightning_trainer"), "7")
    assert "after step 7, and step 8 got the batch of step 1." in case["findings"][1]["message"]
    assert "Lightning" in case["findings"][1]["remedy"]
    assert case["versions"]["lightning"]


@FULL
def test_lightnings_epoch_counters_are_listed_and_not_judged(harness):
    [case] = harness.cuts(harness.trainer("lightning_trainer", "--fix rng+data --save after-fit"), "7")
    assert case["status"] == "PASS"
    assert "epoch" in case["ignored"]
    assert any("epoch_progress" in key for key in case["ignored"])
    assert not any("batch_progress" in key for key in case["ignored"])


def test_a_key_that_ranks_share_names_the_rank_that_lost_its_stream(harness):
    [case] = harness.cuts(harness.trainer("dcp_torchrun", "--rng shared-key"), "7")
    assert outcome(case) == "FAIL rng"
    [finding] = case["findings"]
    assert (finding["rank"], finding["facts"]["ranks"]) == (0, [0])
    assert "the state that rank 1 saved" in finding["message"]


@pytest.mark.parametrize("flags", [pytest.param("", marks=FULL), "--fsdp"])
def test_two_ranks_resume_on_one_with_equal_tensors(harness, flags):
    [case] = harness.run(harness.trainer("dcp_torchrun", flags), "reshard")["cases"]
    assert (case["name"], case["status"]) == ("reshard/tensors@ranks=other", "PASS")
    assert "optimizer" not in case["unobserved"]


@FULL
def test_a_resharded_resume_that_drops_the_optimizer_fails(harness):
    script = harness.folder / "dcp_torchrun.py"
    source = (TRAINERS / script.name).read_text()
    script.write_text(source.replace('step = state["step"]', 'step = state["step"]; opt.state.clear()'))
    trainer = harness.trainer("dcp_torchrun", "--fsdp")
    trainer.write_text(trainer.read_text().replace(str(TRAINERS / script.name), script.name))
    assert [outcome(case) for case in harness.run(trainer, "reshard")["cases"]] == ["FAIL optimizer"]


@FULL
@pytest.mark.parametrize(("flags", "status"), [("--no-dropout", "PASS"), ("", "FAIL")])
def test_a_resharded_continuation_is_judged_under_a_stated_tolerance(harness, flags, status):
    # Adam turns the rounding noise in the keys' bias, whose true gradient is 0, into steps of 1e-3.
    trainer = harness.trainer("dcp_torchrun", flags, more="rtol = 1e-4\natol = 5e-3")
    assert harness.run(trainer, "reshard/continuation")["status"] == status


@FULL
@pytest.mark.parametrize(
    ("file", "expected"), [("rng_state.pth", "FAIL rng"), ("scheduler.pt", "FAIL optimizer schedule")]
)
def test_trainer_resumes_silently_without_a_file(harness, file, expected):
    case = harness.folder / "case.toml"
    case.write_text(
        "[runs.whole]\n[runs.first]\nstop = 7\n[runs.second]\nresume = 'first'\n"
        f"damage = [{{ file = '{file}', delete = true }}]\n[[expect]]\nrun = 'second'\ncontinues = 'whole'\n"
    )
    assert [outcome(each) for each in harness.run(harness.trainer("hf_trainer"), case)["cases"]] == [expected]


@FULL
def test_a_stop_flag_that_shortens_the_schedule_is_an_error(harness):
    cases = harness.cuts(harness.trainer("hf_trainer", stop="--total {stop}"), "4,7")
    assert [case["findings"][0]["code"] for case in cases] == ["differs_before_cut"] * 2
    assert "max_steps" in cases[0]["findings"][0]["remedy"]


@FULL
@pytest.mark.parametrize(
    ("script", "framework", "flags"),
    [
        ("torch_exact", "pytorch", ""),
        ("hf_trainer", "trainer", "--lora"),
        ("lightning_trainer", "lightning", "--fix rng+data"),
        ("accelerate_loop", "accelerate", "--fix full"),
        ("dcp_torchrun", "torchrun", "--fsdp"),
    ],
)
def test_the_file_that_init_writes_passes_every_case_on_an_exact_script(harness, script, framework, flags):
    file = harness.folder / "made.toml"
    command = [PROGRAM, "init", TRAINERS / f"{script}.py", "--output", file, "--json"]
    assert json.loads(subprocess.check_output(command, env=ENVIRONMENT))["framework"] == framework
    file.write_text(file.read_text().replace("--stop {stop}", "--stop {stop} " + flags))
    report = harness.run(file, "--fast")
    assert report["status"] == "PASS"
    assert report["counts"]["PASS"] >= 8
