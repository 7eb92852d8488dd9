"""Trainers that keep their checkpoints in S3, on a real server."""

import json
import signal
import subprocess
import time

import pytest
from conftest import FULL, PROGRAM, TRAINERS, outcome
from s3_server import SECRET

CHECKPOINTS = {"object": "last.pt", "numbered": "step-{step}.pt"}
ONE_CUT = ["restart/cuts", "--only", "*compile=false", "--cuts", "4"]


class Job:
    def __init__(self, bucket, folder):
        self.bucket, self.folder = bucket, folder
        for name in ("last.pt", "step-4.pt", "latest", "checkpoint-9/model.pt"):
            bucket.put(f"my run/{name}", b"the user's own")
        self.before = bucket.keys()

    def describe(self, start, resume, checkpoint, more=""):
        (self.folder / "trainer.toml").write_text(
            f"train = {json.dumps(start)}\nresume = {json.dumps(f'{start} --resume {resume}')}\n"
            f"checkpoint = '{self.bucket.address('my run')}/{checkpoint}'\n"
            f"metrics = '{{out}}/metrics.jsonl'\ntotal = 12\n{more}"
        )
        return self

    def trainer(self, layout="object", flags="--stop {stop}", resume="{checkpoint}", more=""):
        start = f"python {TRAINERS / 's3_trainer.py'} --to {{s3}} --log {{out}} --total {{total}}"
        checkpoint = CHECKPOINTS.get(layout, "checkpoint-{step}")
        return self.describe(f"{start} --layout {layout} {flags}", resume, checkpoint, more)

    def words(self, *words):
        return ["run", "--trainer", self.folder / "trainer.toml", "--work", self.folder / "work", *words]

    def run(self, *words):
        """The user's objects must stay as they are, and none may be left."""
        report = self.bucket.answer(*self.words("--fast", *words))
        assert self.bucket.keys() == self.before
        return [case for case in report["cases"] if case["status"] != "SKIP"]


@pytest.fixture
def job(bucket, tmp_path):
    return Job(bucket, tmp_path)


def crash_causes(case):
    return case["status"], sorted(each["facts"]["cause"] for each in case["findings"])


@FULL
def test_an_exact_resume_from_s3_passes(job):
    assert [outcome(case) for case in job.trainer().run(*ONE_CUT)] == ["PASS"]


@FULL
def test_a_lost_rng_is_named_and_its_kept_folder_is_judged_without_s3(job):
    [case] = job.trainer(flags="--stop {stop} --bug forgets_rng").run(
        *ONE_CUT, "--report", job.folder / "report"
    )
    assert outcome(case).startswith("FAIL rng")
    again = job.bucket.answer("judge", case["folder"], AWS_ENDPOINT_URL="not an endpoint")
    assert outcome(again["cases"][0]) == outcome(case)
    files = [each for each in job.folder.rglob("*") if each.is_file()]
    assert not [each for each in files if SECRET.encode() in each.read_bytes()]


@FULL
@pytest.mark.parametrize("probe", ["true", "false"])
def test_a_script_with_no_stop_flag_is_cut_after_an_upload_and_finds_it_by_its_time(job, probe):
    job.trainer("numbered", "--save-every 2", "latest", f"probe = {probe}")
    assert [outcome(case) for case in job.run(*ONE_CUT)] == ["PASS"]


@FULL
def test_an_emergency_save_to_s3_is_seen(job):
    cases = job.trainer(more="signal = 'TERM'").run("preempt", "--only", "*forward*")
    assert {outcome(case) for case in cases} == {"PASS"}


def test_a_delete_before_the_put_leaves_a_state_with_no_checkpoint(job):
    [case] = job.trainer(flags="--stop {stop} --bug deletes_first").run("crash/kill")
    assert crash_causes(case) == ("FAIL", ["removed_too_early"])
    assert case["crash"]["operations"][-2:] == ["delete s3/last.pt", "put s3/last.pt"]
    assert "rename" not in case["findings"][0]["remedy"].lower()


@FULL
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_one_put_survives_every_crash_with_no_rename_and_no_sync(job, scheme):
    if scheme == "https":
        job.bucket.environment["AWS_ENDPOINT_URL"] = f"https://127.0.0.1:{job.bucket.server.tls_port}"
        job.bucket.environment["AWS_CA_BUNDLE"] = str(job.bucket.server.certificate)
    cases = job.trainer().run("crash/kill", "crash/power-loss", "crash/write-error")
    assert [outcome(case) for case in cases] == ["PASS"] * 3
    assert all(case["crash"]["outcomes"]["resumed_from_old"] > 0 for case in cases)


@FULL
@pytest.mark.parametrize(
    "layout, flags, resume, family, expected",
    [
        ("folder", "", "{checkpoint}", "kill", ("FAIL", ["incomplete_is_taken"])),
        ("pointer", "", "latest", "kill", ("PASS", [])),
        (
            "pointer",
            "--bug points_first",
            "latest",
            "kill",
            ("FAIL", ["announced_too_early", "incomplete_is_taken"]),
        ),
        ("object", "--bug hides_errors", "{checkpoint}", "write-error", ("FAIL", ["error_ignored"])),
    ],
)
def test_the_order_of_uploads_decides_the_crash_verdict(job, layout, flags, resume, family, expected):
    [case] = job.trainer(layout, f"--stop {{stop}} {flags}", resume).run(f"crash/{family}")
    assert crash_causes(case) == expected


@FULL
def test_uploads_that_bypass_the_proxy_are_inconclusive(job):
    [case] = job.trainer(flags="--stop {stop} --bug deletes_first --no-proxy").run("crash/kill")
    assert (case["status"], case["findings"][0]["code"]) == ("INCONCLUSIVE", "not_recorded")


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_no_object_and_no_unfinished_upload_outlives_the_harness(job, ending):
    (job.folder / "train.py").write_text(
        "import boto3, sys, time\ns3 = boto3.client('s3')\n"
        "s3.create_multipart_upload(Bucket=sys.argv[1], Key=sys.argv[2] + '/large.pt')\n"
        "s3.put_object(Bucket=sys.argv[1], Key=sys.argv[2] + '/last.pt', Body=b'1')\ntime.sleep(600)\n"
    )
    job.describe("python train.py {s3_bucket} {s3_prefix} {total} {stop}", "{s3_key}", "last.pt")

    def wait_for(condition):
        deadline = time.monotonic() + 120
        while not condition(job.bucket.keys()):
            assert time.monotonic() < deadline, job.bucket.keys()
            time.sleep(0.1)

    with subprocess.Popen([PROGRAM, *job.words(*ONE_CUT)], env=job.bucket.environment) as harness:
        wait_for(lambda keys: len(keys) >= len(job.before) + 2)
        harness.send_signal(ending)
    wait_for(lambda keys: keys == job.before)


def test_a_command_that_names_the_real_address_is_never_started(job):
    job.describe(f"touch started '{job.bucket.address('my run')}' {{out}}", "{checkpoint}", "last.pt")
    assert "trainer.toml:1: train: has no {s3}" in job.bucket.error(*job.words())
    assert not (job.folder / "started").exists()


BACKUPS = {
    "boto3": "import boto3\nboto3.client('s3').upload_file('train.py', sys.argv[1], 'my run/last.pt')",
    "s3fs": "import s3fs\ns3fs.S3FileSystem().rm(sys.argv[1] + '/my run', recursive=True)",
}


@pytest.mark.parametrize("client", BACKUPS)
def test_a_script_cannot_change_real_objects_unless_they_are_writable(job, client):
    (job.folder / "train.py").write_text(f"import sys\n{BACKUPS[client]}\n")
    done = subprocess.run(
        [PROGRAM, "check", "--", "python", "train.py", job.bucket.name],
        cwd=job.folder,
        env=job.bucket.environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2
    assert f"must not change {job.bucket.address('my run')}" in done.stdout + done.stderr
    assert job.bucket.keys() == job.before

    start = f"python train.py {job.bucket.name} {{s3}} {{total}} {{stop}}"
    job.describe(start, "{checkpoint}", "last.pt", f"writable = ['{job.bucket.address('my run')}']")
    job.bucket.call(*job.words(*ONE_CUT))
    assert job.bucket.keys() != job.before


LIGHTNING = """import sys, lightning, torch
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)
    def training_step(self, batch, index):
        return (self.layer(batch) - 1).square().mean()
    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)
torch.manual_seed(0)
saver = lightning.pytorch.callbacks.ModelCheckpoint(sys.argv[1], save_last=True, save_top_k=0)
trainer = lightning.Trainer(max_steps=int(sys.argv[3]), callbacks=[saver], logger=False, accelerator="cpu")
loader = torch.utils.data.DataLoader(torch.randn(8, 4), batch_size=8)
trainer.fit(Model(), loader, ckpt_path=sys.argv[5] if len(sys.argv) > 4 else None)
"""


@FULL
def test_lightning_saves_to_s3_through_s3fs(job):
    (job.folder / "train.py").write_text(LIGHTNING)
    start = "python train.py {s3} {total} {stop}"
    job.describe(
        start, "{checkpoint}", "last.ckpt", "ignore = ['rng/torch']"
    )  # only its loader draws from it
    file = job.folder / "trainer.toml"
    file.write_text(file.read_text().replace("metrics =", "# metrics ="))
    assert [outcome(case) for case in job.run(*ONE_CUT, "--jobs", "1")] == ["PASS"]
    assert [outcome(case) for case in job.run("crash/kill")] == ["PASS"]


LARGE = """import boto3, io, json, numpy, sys
bucket, prefix, out, stop, *resume = sys.argv[1:]
s3, weights = boto3.client("s3"), numpy.zeros(5_000_000)
if resume:
    weights = numpy.load(io.BytesIO(s3.get_object(Bucket=bucket, Key=resume[1])["Body"].read()))
while weights[0] < int(stop):
    weights += 1
    print(json.dumps({"step": int(weights[0]), "loss": weights[-1]}), file=open(f"{out}/metrics.jsonl", "a"))
numpy.save(buffer := io.BytesIO(), weights)
s3.upload_fileobj(io.BytesIO(buffer.getvalue()), bucket, f"{prefix}/new.npy")
s3.copy_object(Bucket=bucket, Key=f"{prefix}/last.npy", CopySource=f"{bucket}/{prefix}/new.npy")
s3.delete_object(Bucket=bucket, Key=f"{prefix}/new.npy")
"""


@FULL
def test_a_multipart_upload_is_one_put_and_a_rename_is_a_copy_and_a_delete(job):
    (job.folder / "train.py").write_text(LARGE)
    job.describe("python train.py {s3_bucket} {s3_prefix} {out} {stop}", "{s3_key}", "last.npy")
    [case] = job.run("crash/kill")
    assert outcome(case) == "PASS"
    requests = [each for each in case["crash"]["operations"] if "s3/" in each]
    assert requests == ["put s3/new.npy", "put s3/last.npy", "delete s3/new.npy"]


SMALL = """import boto3, json, sys
from concurrent.futures import ThreadPoolExecutor
mode, bucket, prefix, out, stop, *resume = sys.argv[1:]
s3, state = boto3.client("s3"), {"step": 0, "weight": 1.0}
def put(name, body=b"", **more):
    s3.put_object(Bucket=bucket, Key=prefix + name, Body=body, **more)
if resume:
    step = s3.head_object(Bucket=bucket, Key=f"{prefix}/latest")["Metadata"]["step"]
    saved = s3.get_object(Bucket=bucket, Key=f"{prefix}/{step}.json")
    assert saved["ContentLanguage"] == "en"
    state = json.load(saved["Body"])
while state["step"] < int(stop):
    state = {"step": state["step"] + 1, "weight": state["weight"] * 0.9}
    row = {"step": state["step"], "loss": state["weight"]}
    print(json.dumps(row), file=open(f"{out}/metrics.jsonl", "a"))
with ThreadPoolExecutor(2 if mode == "together" else 1) as pool:
    pool.submit(put, f"/{stop}.json", json.dumps(state), ContentLanguage="en")
    pool.submit(put, ".latest" if mode == "beside" else "/latest", Metadata={"step": stop})
"""


def small_job(job, mode):
    (job.folder / "train.py").write_text(SMALL)
    return job.describe(
        f"python train.py {mode} {{s3_bucket}} {{s3_prefix}} {{out}} {{stop}}", "1", "{step}.json"
    )


@FULL
@pytest.mark.parametrize("mode, status", [("in_turn", "PASS"), ("together", "FAIL")])
def test_a_pointer_in_an_objects_metadata_is_safe_only_if_it_waits_for_the_upload(job, mode, status):
    [case] = small_job(job, mode).run("crash/kill")
    assert case["status"] == status
    assert case["crash"]["found"] == {"in_turn": 3, "together": 4}[mode]


def test_a_key_beside_the_folder_is_an_error_and_no_verdict(job):
    [case] = small_job(job, "beside").run("crash/kill")
    assert case["status"] == "ERROR"
    assert "s3.latest: the trainer wrote this beside its folder" in case["findings"][0]["message"]
