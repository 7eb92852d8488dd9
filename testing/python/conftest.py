import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
from s3_server import KEY_ID, SECRET, s3_server

ROOT = Path(__file__).resolve().parents[2]
TRAINERS = ROOT / "fixtures/trainers"
PYTHON = os.environ["CKPTCHECK_PYTHON"]
PROGRAM = str(Path(os.environ["CKPTCHECK_BIN"]) / "ckptcheck")
PROBE = Path(PROGRAM).parents[1] / "share/ckptcheck/python"
ENVIRONMENT = {
    **os.environ,
    "PYTHONPATH": str(ROOT / "testing/python/site"),
    "PYTHONDONTWRITEBYTECODE": "",  # or each run would compile the probe again
    "PATH": f"{Path(PYTHON).parent}:{os.environ['PATH']}",
    "OMP_NUM_THREADS": "1",
    "HF_HUB_OFFLINE": "1",
    "GLOO_SOCKET_IFNAME": "lo",
}
TORCHRUN = (
    "-m torch.distributed.run --nproc-per-node {ranks} --master-addr 127.0.0.1 --master-port {port} "
    "--local-addr 127.0.0.1 --"
)
CHECKPOINTS = {
    "accelerate_loop": "last",
    "dcp_torchrun": "last",
    "hf_trainer": "checkpoint-{step}",
    "lightning_trainer": "last.ckpt",
}


class Harness:
    def __init__(self, folder):
        self.folder = folder
        self.prefix = []

    def trainer(self, script, flags="", resume_flags=None, more="", stop="--stop {stop}"):
        """A trainer file with no preset, for one of fixtures/trainers/ or a path."""
        path = script if isinstance(script, Path) else TRAINERS / f"{script}.py"
        ranked = script == "dcp_torchrun"
        start = f"{shlex.quote(PYTHON)} {TORCHRUN if ranked else ''} {shlex.quote(str(path))}"
        start += " --out {out} --total {total} " + stop
        resume = f"{start} --resume {{checkpoint}} {flags if resume_flags is None else resume_flags}"
        file = self.folder / "trainer.toml"
        file.write_text(
            f"train = {json.dumps(f'{start} {flags}', ensure_ascii=False)}\n"
            f"resume = {json.dumps(resume, ensure_ascii=False)}\n"
            f"checkpoint = '{{out}}/{CHECKPOINTS.get(script, 'last.pt')}'\n"
            "metrics = '{out}/metrics.jsonl'\ntotal = 12\nsteps_per_epoch = 5\n"
            f"{'ranks = 2' if ranked else ''}\n{more}"
        )
        return file

    def command(self, trainer, *arguments):
        words = ["run", "--json", "--work", self.folder / "work", "--trainer", trainer, *arguments]
        return [*self.prefix, PROGRAM, *words]

    def run(self, trainer, *arguments, **environment):
        done = subprocess.run(
            self.command(trainer, *arguments), env=ENVIRONMENT | environment, capture_output=True, text=True
        )
        print(done.stderr)
        report = json.loads(done.stdout)
        assert done.returncode == ["PASS", "FAIL", "ERROR", "INCONCLUSIVE"].index(report["status"]), report
        report["cases"] = [case for case in report["cases"] if case["status"] != "SKIP"]
        for case in report["cases"]:
            print(
                case["name"],
                case["notes"],
                *(f["message"] + f["facts"].get("log", "") for f in case["findings"]),
            )
        return report

    def cuts(self, trainer, steps, *arguments, **environment):
        """The cases of restart/cuts, one for each step."""
        words = ["restart/cuts", "--only", "*compile=false", "--cuts", steps, *arguments]
        return self.run(trainer, *words, **environment)["cases"]


def outcome(case):
    """Such as "FAIL rng data": the status and the components, the root cause first."""
    components = dict.fromkeys(f["component"] for f in case["findings"] if "component" in f)
    return " ".join([case["status"], *components])


def assert_shows(output, lines):
    """The lines are from a page of the manual, where ... stands for any text."""
    for line in lines:
        assert re.search(".*".join(map(re.escape, line.strip().split("..."))), output), (line, output)


@pytest.fixture
def harness(tmp_path):
    folder = tmp_path / "a b é"
    folder.mkdir()
    return Harness(folder)


class Interpreter:
    def __init__(self, script):
        self.python = subprocess.run([script], stdout=subprocess.PIPE, text=True, check=True).stdout.strip()

    def plain(self, *words):
        """The last line of a run without ckptcheck."""
        done = subprocess.run(
            [self.python, *words], env=ENVIRONMENT, stdout=subprocess.PIPE, text=True, check=True
        )
        return "".join(done.stdout.splitlines()[-1:])


@pytest.fixture(scope="session")
def jax():
    return Interpreter(ROOT / "ci/jax-python")


class Bucket:
    """A new bucket on a real S3 server."""

    def __init__(self, server):
        import boto3

        self.server, self.name = server, f"tests-{uuid.uuid4().hex[:12]}"
        self.environment = dict(server.environment)
        self.client = boto3.client(
            "s3",
            "us-east-1",
            endpoint_url=server.environment["AWS_ENDPOINT_URL"],
            aws_access_key_id=KEY_ID,
            aws_secret_access_key=SECRET,
        )
        self.client.create_bucket(Bucket=self.name)

    def address(self, key):
        return f"s3://{self.name}/{key}"

    def put(self, key, content):
        self.client.put_object(Bucket=self.name, Key=key, Body=content)
        return self.address(key)

    def upload(self, folder, key):
        for file in folder.rglob("*"):
            if file.is_file():
                self.put(f"{key}/{file.relative_to(folder)}", file.read_bytes())
        return self.address(key)

    def keys(self):
        """With their ETags. An upload that was never completed counts too."""
        objects = self.client.list_objects_v2(Bucket=self.name).get("Contents", [])
        uploads = self.client.list_multipart_uploads(Bucket=self.name).get("Uploads", [])
        return {each["Key"]: each.get("ETag") for each in objects + uploads}

    def call(self, *words, **variables):
        environment = self.environment | {name: str(value) for name, value in variables.items()}
        done = subprocess.run([PROGRAM, *words], env=environment, capture_output=True, text=True)
        print(done.stdout[-5000:], done.stderr)
        assert SECRET not in done.stdout + done.stderr
        return done

    def answer(self, *words, **variables):
        return json.loads(self.call(*words, "--json", **variables).stdout)

    def error(self, *words, **variables):
        done = self.call(*words, **variables)
        assert (done.returncode, done.stdout) == (2, "")
        return done.stderr


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    found = subprocess.run([ROOT / "ci/s3"], stdout=subprocess.PIPE, text=True)
    if found.returncode == 77:
        pytest.skip("NOT RUN: there is no SeaweedFS, and no micromamba to install it")
    found.check_returncode()
    home = Path(found.stdout.strip())
    sys.path.append(str(home / "site-packages"))
    with s3_server(home / "bin/weed", tmp_path_factory.mktemp("s3")) as running:
        running.environment |= {
            name: ENVIRONMENT[name] for name in ("PATH", "OMP_NUM_THREADS", "HF_HUB_OFFLINE")
        }
        running.environment["PYTHONPATH"] = f"{home}/site-packages:{ENVIRONMENT['PYTHONPATH']}"
        yield running


@pytest.fixture
def bucket(server):
    own = Bucket(server)
    yield own
    own.client.delete_bucket(Bucket=own.name)


# A small project that knows nothing of ckptcheck, for the tests of `check` and `init`.
FULL = pytest.mark.full
SCRIPT = """import argparse, glob, json, os, shutil, sys, time
import torch
parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default={steps})
parser.add_argument("--save-every", type=int, default={every})
{options}
args = parser.parse_args()
{seed}
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.Adam(model.parameters(), 0.01)
step = 0
def load(path):
    global step
    saved = torch.load(path)
    model.load_state_dict(saved["model"]); optimizer.load_state_dict(saved["optimizer"])
    {restore}
def save(path):
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    state = dict(model=model.state_dict(), optimizer=optimizer.state_dict())
    torch.save(state | dict(step=step, rng=torch.get_rng_state()), path)
{resume}
while step < args.steps:
    x = torch.randn(8, 4)
    optimizer.zero_grad(); (model(x) - x.sum(1, keepdim=True)).square().mean().backward(); optimizer.step()
    step += 1
    if step % args.save_every == 0:
        {save}
print(model.weight.tolist())
"""
PARTS = {
    "steps": 12,
    "every": 3,
    "options": "parser.add_argument('--resume')",
    "seed": "torch.manual_seed(0)",
    "restore": "step = saved['step']; torch.set_rng_state(saved['rng'])",
    "resume": "if args.resume: load(args.resume)",
    "save": "save('last.pt')",
}
BY_ITSELF = {"options": "", "resume": "if os.path.exists('last.pt'): load('last.pt')"}
FORGETS_RNG = {"restore": "step = saved['step']"}
WARM_START = "if args.init_from: model.load_state_dict(torch.load(args.init_from)['model'])"


def contents(folder):
    return {path: path.read_bytes() if path.is_file() else None for path in folder.rglob("*")}


class Project:
    def __init__(self, folder):
        self.folder, self.prefix = folder / "a b é", []
        self.folder.mkdir()
        (folder / "tmp").mkdir()
        self.environment = ENVIRONMENT | {"TMPDIR": str(folder / "tmp")}

    def write(self, **parts):
        (self.folder / "train.py").write_text(SCRIPT.format(**PARTS | parts))
        return self

    def plain(self, *words):
        command = ["python", "train.py", *words]
        return subprocess.run(command, cwd=self.folder, env=self.environment, capture_output=True, check=True)

    def final_weights(self, *runs):
        """After plain runs, each with its words and its variables. The output folder is then removed."""
        for words, variables in runs:
            command = ["python", "train.py", *words]
            subprocess.run(command, cwd=self.folder, env=self.environment | variables, check=True)
        weights = (self.folder / "out/final.npy").read_bytes()
        shutil.rmtree(self.folder / "out")
        return weights

    def call(self, *words, **variables):
        """Nothing in the project may change."""
        before = contents(self.folder)
        done = subprocess.run(
            [*self.prefix, PROGRAM, *map(str, words)],
            cwd=self.folder,
            env=self.environment | variables,
            capture_output=True,
            text=True,
        )
        print(done.stdout[-6000:], done.stderr)
        assert contents(self.folder) == before
        return done

    def answer(self, *words, command="python train.py", **variables):
        done = self.call(words[0], "--json", *words[1:], "--", *shlex.split(command), **variables)
        report = json.loads(done.stdout)
        assert done.returncode == ["PASS", "FAIL", "ERROR", "INCONCLUSIVE"].index(report["status"])
        return report

    def check(self, *flags, **more):
        return self.answer("check", *flags, **more)

    def discover(self, *flags, **more):
        return self.answer("init", "--output", self.folder.parent / "trainer.toml", *flags, **more)


def causes(report):
    return [(each["component"], each["verified"]) for each in report["causes"]]


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
