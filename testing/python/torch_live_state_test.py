"""What the probe sees of PyTorch scripts between updates, and the causes that experiments verify there."""

import pytest
from conftest import outcome
from torch_kinds_test import plain_run
from verdicts_test import RESUME, STEP, edited

pytestmark = pytest.mark.full

TRAIN = "    while step < stop:\n"
COUNTED = "            consumed += 1\n"
DUMMY = "forward(tokens(2)).backward(); opt.step(); opt.zero_grad()"
COPY = "__import__('copy').deepcopy(model)"
EVALUATE = "with torch.no_grad(): [model(each) for each in tokens(6).split(2)]"


def causes_of(harness, trainer, cut="7"):
    report = harness.run(trainer, "restart/cuts", "--only", "*compile=false", "--cuts", cut, "--fast")
    return report["causes"]


def named(causes):
    return [(each["component"], each["verified"]) for each in causes]


@pytest.mark.parametrize(
    ("part", "component"),
    [("optimizer", "optimizer"), ("scheduler", "schedule"), ("rng", "rng"), ("data", "data")],
)
def test_each_part_of_a_checkpoint_is_verified_as_the_only_cause(harness, part, component):
    assert named(causes_of(harness, harness.trainer("torch_exact", f"--omit {part}"))) == [(component, True)]


@pytest.mark.parametrize(
    "edits",
    [
        pytest.param([RESUME, f"{RESUME}        {DUMMY}\n"], id="a step that allocates before the load"),
        pytest.param(
            [
                RESUME,
                "    before = __import__('copy').deepcopy((model.state_dict(), opt.state_dict()))\n"
                f"    for _ in range(2): {DUMMY}\n"
                "    model.load_state_dict(before[0]); opt.load_state_dict(before[1])\n" + RESUME,
            ],
            id="a warm-up that is undone",
        ),
        pytest.param(
            [
                TRAIN,
                "    late = torch.optim.lr_scheduler.MultiStepLR(opt, [m - step for m in (30, 700)])\n"
                + TRAIN,
                "            sched.step()\n",
                "            late.step()\n",
            ],
            id="a scheduler that is built again with an offset",
        ),
        pytest.param(
            [
                STEP,
                f"            with torch.no_grad(): {COPY}(torch.ones(1, 3).long())\n{STEP}",
            ],
            id="a copy of the model that each step calls and drops",
        ),
        pytest.param(
            [
                TRAIN,
                "    if args.resume:\n        model.eval()\n        "
                + EVALUATE
                + "\n        model.train()\n"
                + TRAIN,
            ],
            id="an evaluation after the load",
        ),
    ],
)
def test_what_only_looks_like_a_loss_passes(harness, edits):
    script = edited(harness, *edits)
    assert plain_run(script, [40]) == plain_run(script, [7, 40])
    [case] = harness.cuts(harness.trainer(script), "7", "--fast")
    assert case["status"] == "PASS"


def test_a_warm_up_that_leaves_the_optimizers_moments_changed_fails(harness):
    warm_up = "    before = __import__('copy').deepcopy(model.state_dict())\n"
    warm_up += f"    with torch.random.fork_rng(): {DUMMY}\n"
    script = edited(harness, TRAIN, warm_up + "    model.load_state_dict(before)\n" + TRAIN)
    assert named(causes_of(harness, harness.trainer(script))) == [("optimizer", True)]


def test_gradients_that_are_pending_at_the_cut_are_the_cause(harness):
    script = edited(
        harness,
        STEP + "            sched.step()\n            opt.zero_grad()\n",
        "            if step % 3 == 2: opt.step(); sched.step(); opt.zero_grad()\n",
    )
    [cause] = causes_of(harness, harness.trainer(script))
    assert (cause["component"], cause["verified"], ".grad" in cause["remedy"]) == ("gradients", True, True)


def test_a_count_that_only_a_gradients_hook_holds_is_the_cause(harness):
    hook = "lambda grad, seen=[]: seen.append(1) or grad * (len(seen) < 30)"
    script = edited(harness, TRAIN, f"    next(model.parameters()).register_hook({hook})\n" + TRAIN)
    assert plain_run(script, [40]) != plain_run(script, [7, 40])
    [cause] = causes_of(harness, harness.trainer(script))
    assert (cause["key"].endswith("_hooks.0.seen"), cause["step"], cause["verified"]) == (True, 30, True)


def test_a_count_that_is_an_attribute_of_a_parameter_is_the_cause(harness):
    script = edited(
        harness,
        TRAIN,
        "    next(model.parameters()).age = 0\n" + TRAIN,
        COUNTED,
        COUNTED + "            next(model.parameters()).age += 1\n"
        "            if next(model.parameters()).age == 30: next(model.parameters()).data /= 2\n",
    )
    assert plain_run(script, [40]) != plain_run(script, [7, 40])
    [cause] = causes_of(harness, harness.trainer(script))
    assert (cause["key"].endswith("_attributes.age"), cause["step"], cause["verified"]) == (True, 31, True)


def test_other_labels_are_seen_as_other_data(harness):
    script = edited(
        harness,
        "def forward(self, batch):",
        "def forward(self, batch):\n        self.calls = getattr(self, 'calls', 0) + 1",
        "batch[:, 1:].flatten()",
        "batch[:, 1:].flatten().roll(self.calls)",
    )
    [cause] = causes_of(harness, harness.trainer(script))
    assert (cause["component"], cause["key"], cause["verified"]) == ("data", "model.calls", True)


def test_a_first_validation_that_sees_one_batch_fails(harness):
    script = edited(
        harness,
        TRAIN,
        "    seen = 2 if args.resume else 0\n" + TRAIN,
        COUNTED,
        COUNTED + "            if step % 3 == 0:\n                model.eval()\n"
        "                with torch.no_grad(): [model(each) for each in tokens(6).split(2)[seen:]]\n"
        "                model.train(); seen = 0\n",
    )
    [case] = harness.cuts(harness.trainer(script), "7")
    assert case["status"] == "FAIL"
    assert any(
        "after step 9" in each["message"] and "sees 1 batch" in each["message"] for each in case["findings"]
    )


def test_an_evaluation_before_the_save_that_draws_is_named_as_that(harness):
    script = edited(harness, "    torch.save(\n", f"    {EVALUATE}\n    torch.save(\n")
    [cause] = causes_of(harness, harness.trainer(script))
    assert (cause["code"], cause["component"], "fork_rng" in cause["remedy"]) == (
        "evaluation_draws",
        "rng",
        True,
    )


def test_a_hand_written_update_gets_a_named_cause(harness):
    script = edited(
        harness,
        "    opt, sched = optimizer_and_schedule(model, args.total)\n",
        "    momentum = [torch.zeros_like(p) for p in model.parameters()]\n",
        '            opt.load_state_dict(ckpt["optimizer"])\n',
        "            pass\n",
        '            sched.load_state_dict(ckpt["scheduler"])\n',
        "            pass\n",
        STEP + "            sched.step()\n            opt.zero_grad()\n",
        "            for p, m in zip(model.parameters(), momentum):\n"
        "                p.data -= 0.01 * m.mul_(0.9).add_(p.grad)\n"
        "            model.zero_grad()\n",
        '            "optimizer": opt.state_dict(),\n            "scheduler": sched.state_dict(),\n',
        "",
    )
    causes = causes_of(harness, harness.trainer(script))
    assert [(each["key"], each["component"], each["verified"]) for each in causes] == [
        ("momentum", "optimizer", True)
    ]


def test_a_hook_that_cannot_be_installed_is_noted_and_the_rest_go_on(harness):
    (harness.folder / "sitecustomize.py").write_text(
        "import sys\n"
        "from ckptcheck_probe.boot.imports import when_imported\n"
        "when_imported('torch.optim', lambda: delattr("
        "sys.modules['torch.optim.lr_scheduler'], 'SequentialLR'))\n"
    )
    trainer = harness.trainer("torch_exact", "--omit rng")
    [case] = harness.cuts(trainer, "7", PYTHONPATH=str(harness.folder))
    assert outcome(case) == "FAIL rng"
    assert any("could not install torch.optim.lr_scheduler.SequentialLR" in note for note in case["notes"])


EARLY_STOPPING = """
import sys, torch, transformers
class Net(torch.nn.Linear):
    def forward(self, x, labels):
        return {"loss": (super().forward(x)[:, 0] - labels).square().mean()}
transformers.set_seed(0)
rows = [{"x": x, "labels": x.sum()} for x in torch.randn(16, 4)]
worsening = [{**row, "labels": -row["labels"]} for row in rows[:4]]
arguments = transformers.TrainingArguments(
    sys.argv[1], max_steps=int(sys.argv[2]), learning_rate=0.02, per_device_train_batch_size=4, use_cpu=True,
    eval_strategy="steps", eval_steps=2, save_steps=2, metric_for_best_model="eval_loss", report_to=[])
stopper = transformers.EarlyStoppingCallback(20)
trainer = transformers.Trainer(Net(4, 1), arguments, train_dataset=rows, eval_dataset=worsening,
                               callbacks=[stopper])
trainer.train(sys.argv[3] if sys.argv[3:] else None)
"""


def test_trainers_own_switch_is_the_remedy_for_its_early_stopping(harness):
    (harness.folder / "train.py").write_text(EARLY_STOPPING)
    trainer = harness.folder / "trainer.toml"
    trainer.write_text(
        "train = 'python train.py {out} {total}'\nresume = 'python train.py {out} {total} {checkpoint}'\n"
        "checkpoint = '{out}/checkpoint-{step}'\ntotal = 12\n"
    )
    [cause] = causes_of(harness, trainer, "6")
    assert (cause["key"], cause["verified"]) == ("stopper.early_stopping_patience_counter", True)
    assert "restore_callback_states_from_checkpoint" in cause["remedy"]
