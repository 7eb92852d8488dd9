"""Edited PyTorch scripts whose verdict rests on a state file, a hash seed or a second fault."""

import subprocess

import pytest
from conftest import ENVIRONMENT, PYTHON, TRAINERS, outcome
from verdicts_test import LOAD, RESUME, SAVE, STEP, edited

pytestmark = pytest.mark.full

WORDS = "    words = list({'the', 'a', 'cat', 'dog', 'sat', 'ran'})\n"
SHUFFLES = [
    RESUME,
    "    own = __import__('numpy').random.default_rng(0)\n    scale = 1 + own.random()\n" + RESUME,
    STEP,
    STEP + "            if step % 16 == 0: scale = 1 + own.random()\n",
    "loss.backward()",
    "(loss + scale * model.head.bias.sum()).backward()",
    SAVE,
    SAVE + ', "k": own.bit_generator.state, "scale": scale',
]
EDITS = {
    "a best model that the resume overwrites": (
        "FAIL other",
        [
            RESUME,
            "    lowest = 1e9\n" + RESUME,
            STEP,
            STEP + "            if step < lowest: lowest = step; "
            "torch.save(model.state_dict(), args.out / 'm.pt')\n",
        ],
    ),
    "an RNG for the next epoch that is saved and not loaded": (
        "FAIL rng",
        [*SHUFFLES, LOAD, LOAD + "        scale = ckpt['scale']\n"],
    ),
    "the same RNG, loaded": (
        "PASS",
        [*SHUFFLES, LOAD, LOAD + "        scale, own.bit_generator.state = ckpt['scale'], ckpt['k']\n"],
    ),
    "global RNGs that are restored, and that only a log draws from": (
        "PASS",
        [
            RESUME,
            "    import numpy, random\n    numpy.random.seed(0); random.seed(0)\n" + RESUME,
            "torch.load(args.resume)",
            "torch.load(args.resume, weights_only=False)",
            LOAD,
            LOAD + "        numpy.random.set_state(ckpt['a']); random.setstate(ckpt['b'])\n"
            "        print(numpy.random.rand(), random.random())\n",
            SAVE,
            SAVE + ', "a": numpy.random.get_state(), "b": random.getstate()',
        ],
    ),
    "a lazy layer": (
        "PASS",
        [
            "    model = TinyLM()\n",
            "    model = TinyLM()\n    model.head = nn.LazyLinear(model.head.out_features)\n",
        ],
    ),
    "a set that is only saved": ("PASS", [RESUME, WORDS + RESUME, SAVE, SAVE + ', "k": words']),
    "a vocabulary that is built from a set again": (
        "FAIL gradients",
        [
            RESUME,
            WORDS + RESUME,
            "loss.backward()",
            "(loss + sum(model.head.bias[i] * ord(w[0]) for i, w in enumerate(words)) / 1e3).backward()",
        ],
    ),
}
SHOW = (
    "import glob, sys, torch\n"
    "for file in sorted(glob.glob(sys.argv[1] + '/*.pt')):\n"
    "    state = torch.load(file, weights_only=False)\n"
    "    print(state.get('model', state)['head.bias'].tolist())"
)


def plain_run(script, stops):
    out, resume = script.parent / f"out-{len(stops)}", []
    for seed, stop in enumerate(stops, 1):
        words = [PYTHON, script, "--out", out, "--total", "40", "--stop", str(stop), *resume]
        subprocess.run(words, env=ENVIRONMENT | {"PYTHONHASHSEED": str(seed)}, check=True)
        resume = ["--resume", out / "last.pt"]
    return subprocess.check_output([PYTHON, "-c", SHOW, out])


@pytest.mark.parametrize("name", EDITS)
def test_a_forked_script_gets_the_verdict_that_a_long_plain_run_gives(harness, name):
    expected, edits = EDITS[name]
    script = edited(harness, *edits)
    assert (plain_run(script, [40]) == plain_run(script, [7, 40])) == (expected == "PASS")
    [case] = harness.cuts(harness.trainer(script), "7", "--fast")
    # A failure is repeated in fresh processes unless its cause is verified.
    stays_forked = expected == "PASS" or case["findings"][0].get("verified", False)
    assert (outcome(case), case["forked"], case["notes"]) == (expected, stays_forked, [])
    assert stays_forked == ("vocabulary" not in name)


def test_a_lost_rng_does_not_hide_a_scheduler_that_drives_another_optimizer(harness):
    script = edited(harness, LOAD, LOAD + "        sched.optimizer = __import__('copy').deepcopy(opt)\n")
    [case] = harness.cuts(harness.trainer(script, "--omit rng"), "7")
    assert outcome(case) == "FAIL rng schedule"


def test_what_trainer_writes_after_training_raises_no_alarm(harness):
    source = (TRAINERS / "hf_trainer.py").read_text()
    call = next(line for line in source.splitlines() if "trainer.train(" in line)
    more = "\n    trainer.save_model(); trainer.save_state(); trainer.save_metrics('train', done.metrics)"
    script = harness.folder / "hf_trainer.py"
    script.write_text(source.replace(call, f"    done = {call.strip()}{more}"))
    trainer = harness.trainer("hf_trainer")
    trainer.write_text(trainer.read_text().replace(str(TRAINERS / script.name), script.name))
    [case] = harness.cuts(trainer, "7")
    assert case["status"] == "PASS"
    assert {"all_results.json", "train_results.json"} <= set(case["outputs"])
