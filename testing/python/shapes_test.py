"""Scripts of other shapes than the six of docs/fix-a-resume.md: no false alarm, and each bug named."""

import pytest
from conftest import TRAINERS

SHAPES = TRAINERS / "shapes"
QUICK = {"gan.noise_reset", "pure_numpy", "workers_augment.slice_indices"}

# For each script, its bugs and the component in which each first shows. A variable of the script's own may
# have no better label than "other".
BUGS = {
    "accumulate": {"no_scheduler": "schedule", "skip_updates": "data"},
    "amp_scaler": {"no_scaler": "scaler", "scale_only": "scaler"},
    "background_save": {"no_copy": "step"},
    "class_trainer": {"no_forwarding": "step", "prefix_in_keys": "keys"},
    "compiled_fullgraph": {"prefix_lenient": "keys", "prefix_strict": "keys"},
    "compiled_step": {"no_momentum": "optimizer"},
    "ddp_spawn": {"rank0_rng": "rng"},
    "ema_averaged": {"no_count": "ema", "no_ema": "ema"},
    "ema_dict": {"ema_from_model": "ema", "loads_ema_weights": "weights", "no_numpy_rng": "rng"},
    "epochs_bn": {"no_scheduler": "schedule", "params_only": "buffers", "repeat_epoch": "step"},
    "epochs_plateau": {"best_lost": "other", "no_plateau": "schedule"},
    "frozen_backbone": {"backbone_bn_drifts": "buffers", "other_backbone": "weights"},
    "gan": {"no_disc": "weights", "no_opt_d": "optimizer", "noise_reset": "rng"},
    "hf_eval": {"ignore_data_skip": "data", "save_only_model": "optimizer"},
    "iterable_stream": {"buffer_lost": "data", "hidden_lost": "data", "mixer_reset": "data"},
    "lbfgs_pinn": {"k_lost": "weights", "no_history": "optimizer"},
    "lightning_val": {"no_rng": "rng", "transient_buffer": "buffers"},
    "manual_sgd": {"no_generator": "rng", "no_velocity": "optimizer"},
    "no_randomness": {"half_weights": "weights", "resume_ignored": "step", "stale_optimizer": "optimizer"},
    "noisy_gradients": {"no_optimizer": "optimizer", "no_rng": "rng"},
    "periodic_folders": {"no_optimizer": "optimizer", "off_by_one": "step"},
    "periodic_overwrite": {"no_rng": "rng", "save_before_scheduler": "schedule"},
    "pure_numpy": {"no_moments": "other", "no_rng": "rng", "order_lost": "other"},
    "reseed_each_step": {"beta_restart": "gradients", "local_seed": "rng"},
    "sched_last_epoch": {"off_by_one": "schedule", "remaining_total": "schedule"},
    "sched_replay": {"no_replay": "schedule", "replay_after_load": "schedule"},
    "skip_nonfinite": {"step_from_scheduler": "rng"},
    "tied_safetensors": {"adam_step_zero": "optimizer", "untied": "weights"},
    "unused_rng": {"seed_after_load": "rng"},
    "whole_pickle": {"left_in_eval": "other", "loaded_twice": "optimizer"},
    "workers_augment": {"restart_epoch": "data", "slice_indices": "rng"},
}


def marked(*values):
    name = ".".join(values)
    return pytest.param(*values, id=name, marks=() if name in QUICK else pytest.mark.full)


@pytest.mark.parametrize("script", [marked(script) for script in BUGS])
def test_a_script_that_resumes_exactly_raises_no_alarm(harness, script):
    # Ranks that multiprocessing spawns are not forked, so every run of these is slow.
    cases = ["restart/cuts", "--cuts", "3,5"] if script == "ddp_spawn" else ["--fast"]
    report = harness.run(SHAPES / f"{script}.toml", *cases)
    assert report["status"] == ("INCONCLUSIVE" if script == "noisy_gradients" else "PASS")
    assert not any(case["notes"] for case in report["cases"])
    assert any(case["name"].startswith("restart/cuts") for case in report["cases"])


@pytest.mark.parametrize(("script", "bug"), [marked(script, bug) for script in BUGS for bug in BUGS[script]])
def test_a_bug_is_found_and_its_component_named(harness, script, bug):
    cut = "6" if script == "amp_scaler" else "3"
    [case] = harness.cuts(SHAPES / f"{script}.toml", cut, "--fault", bug, "--fast")
    assert (case["status"], case["findings"][0]["component"]) == ("FAIL", BUGS[script][bug])


@pytest.mark.full
def test_a_restored_loss_scaler_needs_no_longer_run(harness):
    [case] = harness.cuts(SHAPES / "amp_scaler.toml", "7", "--fast")
    found = {each["disposition"] for each in case["dispositions"] if each["key"].startswith("scaler._")}
    assert (case["status"], found) == ("PASS", {"declared"})


@pytest.mark.full
@pytest.mark.parametrize(("script", "kept"), [("hf_best", [1]), ("lightning_top_k", [1, 2, 4])])
def test_a_framework_that_keeps_its_best_passes_rotation(harness, script: str, kept: list[int]) -> None:
    [case] = harness.run(SHAPES / f"{script}.toml", "saving/rotation", "--fast")["cases"]
    assert case["status"] == "PASS"
    assert [int(note.split("step ")[1].split(",")[0]) for note in case["notes"]] == kept


@pytest.mark.full
def test_a_probed_script_with_no_stop_flag_is_reported_at_the_cut_that_was_tested(harness) -> None:
    moved, exact = harness.cuts(SHAPES / "periodic_folders.toml", "3,8", "--fast")
    assert (moved["status"], moved["tested_as"]) == ("PASS", "restart/cuts@cut=4,compile=false")
    assert (exact["status"], "moved_cuts" in exact) == ("PASS", False)
