"""`check` on the option parsers and the launchers that people use, around one small training loop."""

import shlex
import subprocess

import pytest
from conftest import FORGETS_RNG, FULL, ROOT, causes

pytestmark = FULL

LOOP = """import os, pickle
import numpy as np
def train(steps: int = 12, resume: str | None = None):
    rng, weights, step = np.random.default_rng(0), np.zeros(4), 0
    if resume:
        with open(resume, "rb") as file:
            weights, step, _ = pickle.load(file)
    while step < steps:
        x = rng.normal(size=4)
        weights -= 0.1 * (weights @ x - x.sum()) * x
        step += 1
        if step % 3 == 0:
            with open("state.pkl", "wb") as file:
                pickle.dump((weights, step, rng), file)
"""
SETTINGS = "run:\n  steps: 12\n  resume: null\n"
INTERFACES = {
    "click": (
        """import click
@click.group()
def cli(): pass
@cli.command()
@click.option("--steps", default=12)
@click.option("-r", "--resume-from")
def fit(steps, resume_from): train(steps, resume_from)
cli()""",
        "fit",
        "--resume-from {checkpoint}",
    ),
    "typer": ("import typer\ntyper.run(train)", "", "--resume {checkpoint}"),
    "absl": (
        """from absl import app, flags
flags.DEFINE_string("restore_path", None, "Where to go on from.")
app.run(lambda _: train(12, flags.FLAGS.restore_path))""",
        "",
        "--restore_path {checkpoint}",
    ),
    "jsonargparse": ("import jsonargparse\njsonargparse.auto_cli(train)", "", "--resume {checkpoint}"),
    "hydra": (
        """import hydra
@hydra.main(config_path=".", config_name="settings", version_base=None)
def main(config): train(**config.run)
main()""",
        "",
        'run.resume="{checkpoint}"',
    ),
    "omegaconf": (
        """from omegaconf import OmegaConf
train(**OmegaConf.merge(OmegaConf.load("settings.yaml"), OmegaConf.from_cli()).run)""",
        "run.steps=15",
        "run.resume={checkpoint}",
    ),
    "a key in a YAML file": (
        "import sys, yaml\ntrain(**yaml.safe_load(open(sys.argv[1]))['run'])",
        "settings.yaml",
        "run.resume = {checkpoint} in settings.yaml",
    ),
    "HfArgumentParser": (
        """import dataclasses
from transformers import HfArgumentParser
@dataclasses.dataclass
class Arguments:
    resume_from_checkpoint: str | None = None
train(12, HfArgumentParser(Arguments).parse_args_into_dataclasses()[0].resume_from_checkpoint)""",
        "",
        "--resume_from_checkpoint {checkpoint}",
    ),
}


@pytest.fixture(scope="session")
def python():
    # Lightning 2.6 does not run under jsonargparse 5.
    others = ["jsonargparse[signatures]==4.55.0", "absl-py==2.5.1"]
    words = [ROOT / "ci/python-with", "hydra-core", "1.3.2", *others]
    return shlex.quote(subprocess.check_output(words, text=True).strip())


@pytest.mark.parametrize("name", INTERFACES)
def test_the_way_to_resume_is_found_in_each_parser_and_the_lost_rng_is_named(project, python, name):
    source, arguments, way = INTERFACES[name]
    (project.folder / "train.py").write_text(f"{LOOP}{source}\n")
    (project.folder / "settings.yaml").write_text(SETTINGS)
    report = project.check(command=f"{python} train.py {arguments}")
    assert (report["discovered"]["resume"], causes(report)) == (way, [("rng", True)])


LIGHTNING_CLI = """import lightning, torch
from lightning.pytorch.cli import LightningCLI
class Model(lightning.LightningModule):
    def __init__(self): super().__init__(); self.net = torch.nn.Linear(4, 1)
    def training_step(self, x): return (self.net(x) - x.sum(1, keepdim=True)).square().mean()
    def configure_optimizers(self): return torch.optim.Adam(self.parameters(), 0.01)
    def train_dataloader(self): return torch.utils.data.DataLoader(torch.arange(48.0).view(12, 4), 4)
LightningCLI(Model, seed_everything_default=0, trainer_defaults={"max_epochs": 3, "accelerator": "cpu"})
"""


def test_lightning_clis_flag_is_found_after_its_subcommand(project, python):
    (project.folder / "train.py").write_text(LIGHTNING_CLI)
    found = project.discover(command=f"{python} train.py fit")["discovered"]
    assert found["resume"] == "--ckpt_path {checkpoint}"


@pytest.mark.parametrize(
    "command",
    [
        "python -m train",
        "./fit",
        "env A=1 python train.py",
        "torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 1 train.py",
        "accelerate launch --cpu --num_processes 1 train.py",
    ],
)
def test_the_lost_rng_is_named_however_the_script_is_started(project, command):
    console_script = project.write(**FORGETS_RNG).folder / "fit"
    console_script.write_text("#!/usr/bin/env python\nimport train\n")
    console_script.chmod(0o755)
    report = project.check(command=command)
    assert (report["discovered"]["resume"], causes(report)) == ("--resume {checkpoint}", [("rng", True)])


ROTATES_BEHIND_A_LINK = {
    "options": "",
    "resume": "if os.path.exists('out/latest'): load('out/latest')",
    "save": "save(f'out/{step}.pt'); os.symlink(f'{step}.pt', 'out/new')\n"
    "        os.replace('out/new', 'out/latest')\n"
    "        if step > 6: os.remove(f'out/{step - 6}.pt')",
}


@pytest.mark.parametrize(("parts", "found"), [({}, []), (FORGETS_RNG, [("rng", True)])])
def test_a_latest_link_and_rotation_are_followed(project, parts, found):
    report = project.write(**ROTATES_BEHIND_A_LINK, **parts).check()
    assert (report["status"], causes(report)) == ("FAIL" if found else "PASS", found)
    assert report["discovered"]["checkpoint"] == "out/{step}.pt"
