"""Trainers under Slurm, under Open MPI and on two hosts. ci/cluster sets those up, and runs this file."""

import json
import os
import re
import shutil
import signal
import subprocess
import time

import pytest
from conftest import ENVIRONMENT, FULL, PROGRAM, ROOT, TRAINERS, Harness, outcome

# On a real cluster, these tests would cancel the user's jobs.
ELSEWHERE = pytest.mark.skipif("CKPTCHECK_CLUSTER" not in os.environ, reason="only ci/cluster runs this")
pytestmark = [FULL, pytest.mark.cluster, ELSEWHERE]

PAGE = (ROOT / "docs/run-on-a-cluster.md").read_text()
CHECK_SCRIPT, BATCH_SCRIPT = re.findall(r"```bash\n(.*?)```", PAGE, re.DOTALL)
BATCH_TRAINER, MPI_TRAINER = re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL)
SCRIPT = "python train.py --out {out} --total {total}"
BETWEEN_STEPS = ("preempt", "--only", "*=group")
# The harness then cannot see Slurm's tasks, as on a real cluster.
APART = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child", "sh", "-c", '"$@"; exit $?', "sh"]
ON_HOST_1 = ["ip", "netns", "exec", "host1"]
RENDEZVOUS = "[env]\nMASTER_ADDR = '127.0.0.1'\nMASTER_PORT = '{port}'\n"
ROOT_MAY = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


def output_of(*command, folder=None):
    environment = ENVIRONMENT | {"PATH": f"{os.path.dirname(PROGRAM)}:{ENVIRONMENT['PATH']}"}
    return subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True).stdout


def queue():
    """Each job and step that is not over, as its name and its state."""
    jobs = output_of("squeue", "--noheader", "--format=%j %T").splitlines()
    return jobs + output_of("squeue", "--noheader", "--steps", "--format=%j step").splitlines()


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, queue()
        time.sleep(0.2)


class Cluster(Harness):
    def __init__(self, folder):
        super().__init__(folder)
        shutil.copy(TRAINERS / "ranked.py", folder / "train.py")
        (folder / "train.sbatch").write_text(BATCH_SCRIPT)

    def file(self, text):
        (self.folder / "trainer.toml").write_text(text)
        return self.folder / "trainer.toml"

    def launching(self, command, more="", checkpoint="step-{step}"):
        start = json.dumps(command)
        return self.file(
            f"train = {start}\nresume = {start}\ncheckpoint = '{{out}}/{checkpoint}'\ntotal = 8\n{more}"
        )

    def verdicts(self, trainer, *arguments, **environment):
        return [outcome(case) for case in self.run(trainer, *arguments, **environment)["cases"]]

    def was_requeued(self, log):
        job = re.match(r"Submitted batch job (\d+)", log)[1]
        return "Restarts=1" in output_of("scontrol", "show", "job", job)

    def log(self, run):
        [file] = self.folder.glob(f"work/*/*/runs/{run}/log.txt")
        return file.read_text()


@pytest.fixture
def cluster(harness):
    yield Cluster(harness.folder)
    left = queue()
    output_of("scancel", "--me")
    wait_until(lambda: not queue())
    assert not left


@pytest.mark.parametrize(("bug", "verdict"), [("", "PASS"), ("rng_of_rank_0", "FAIL rng")])
def test_two_tasks_of_srun_save_on_a_signal_from_slurm(cluster, bug, verdict):
    cluster.prefix = APART
    trainer = cluster.launching(
        f"srun -n 2 {SCRIPT}", f"signal = 'TERM'\nexperiment_budget = 0\n{RENDEZVOUS}"
    )
    [result] = cluster.verdicts(trainer, *BETWEEN_STEPS, "--fast", BUG=bug)
    assert result.startswith(verdict)


def test_steps_inside_the_job_that_runs_the_harness_are_cut_and_signalled_but_that_job_is_not(cluster):
    cluster.prefix = ["salloc", "--quiet", "-n", "2", *APART]
    trainer = cluster.launching(f"srun {SCRIPT}", f"signal = 'TERM'\n{RENDEZVOUS}")
    cases = ["--only", "preempt/*=group", "--only", "history/cut_before*"]
    assert cluster.verdicts(trainer, "preempt", "history", *cases) == ["PASS", "PASS"]
    wait_until(lambda: not queue())


def test_the_pages_batch_script_passes_with_its_requeue(cluster):
    cluster.prefix = APART
    assert cluster.verdicts(cluster.file(BATCH_TRAINER), *BETWEEN_STEPS, "--keep") == ["PASS"]
    assert cluster.was_requeued(cluster.log("first"))
    assert "starts after step 3" in cluster.log("second")
    assert not list(cluster.folder.glob("slurm-*"))


def test_the_pages_batch_script_gets_through_a_real_time_limit_with_the_same_bits(cluster):
    for flags in (["--time=1", "train.sbatch", "--out=cut", "--nap=1"], ["train.sbatch", "--out=whole"]):
        # The controller looks twice a minute, so the signal comes in the second half of that minute.
        words = ["--ntasks-per-node=2", "--signal=USR1@1", *flags, "--total=60"]
        output_of("sbatch", *words, folder=cluster.folder)
    wait_until(lambda: not queue(), 240)
    logs = "".join(file.read_text() for file in cluster.folder.glob("slurm-*.out"))
    assert re.search(r"starts after step [1-9]", logs), logs
    ends = re.findall(r"step 60 ends with .*", logs)
    assert len(ends) == 4 and len(set(ends)) == 1


@pytest.mark.parametrize(
    ("script", "verdict"),
    [
        ('trap \'kill -USR1 $!; wait $!; sbatch "$0" "$@"; exit\' USR1\n{start} &\nwait $!', "PASS"),
        ("{start}", "FAIL other"),
    ],
    ids=["forwards_it_and_submits_a_successor", "dies_of_it"],
)
def test_a_signal_for_the_batch_shell_reaches_only_that(cluster, script, verdict):
    start = 'RANK=0 WORLD_SIZE=1 python train.py "$@"'
    text = f"#!/bin/bash\n#SBATCH --signal=B:SIGUSR1@60\n{script.format(start=start)}\n"
    (cluster.folder / "train.sbatch").write_text(text)
    trainer = cluster.launching(
        "sbatch --wait train.sbatch --out {out} --total {total}",
        f"signal = 'USR1'\nexperiment_budget = 0\n{RENDEZVOUS}",
    )
    [result] = cluster.verdicts(trainer, "preempt", "--only", "*=update")
    assert result.startswith(verdict)


@pytest.mark.parametrize(("flags", "verdict"), [("", "FAIL"), ("--on-usr1", "PASS")], ids=["own", "flag"])
def test_lightnings_own_requeue_saves_half_a_step_and_a_flag_does_not(cluster, flags, verdict):
    shutil.copy(TRAINERS / "lightning_trainer.py", cluster.folder / "train.py")
    command = "sbatch --ntasks-per-node=1 train.sbatch --out {out} --total {total}"
    keys = "signal = 'USR1'\nexperiment_budget = 0\nignore = ['trainer.*._checkpoint_io']"
    trainer = cluster.launching(f"{command} --fix rng+data --save after-fit {flags}", keys, "*.ckpt")
    [result] = cluster.run(trainer, "preempt", "--only", "*=forward", "--keep")["cases"]
    assert result["status"] == verdict and cluster.was_requeued(cluster.log("first"))
    assert all("in the middle of the step" in each["message"] for each in result["findings"])


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=["ctrl_c", "sigkill"])
@pytest.mark.parametrize(
    ("launcher", "state"),
    [
        ("srun -J ours {}", "RUNNING"),
        ("srun -J ours --begin=now+600 {}", "PENDING"),
        ("srun -J ours --jobid=THEIRS --overlap {}", "step"),
        ("sbatch -J ours --wrap 'srun {}'", "RUNNING"),
        ("sh -c 'sbatch -J ours --hold --wait --wrap \"{}\"; true'", "PENDING"),
    ],
)
def test_no_job_outlives_the_harness_and_no_other_job_is_touched(cluster, launcher, state, ending):
    theirs = output_of("sbatch", "--parsable", "-J", "theirs", "--wrap", "sleep 600", folder=cluster.folder)
    wait_until(lambda: "theirs RUNNING" in queue() and "batch step" in queue())
    before = queue()
    (cluster.folder / "sleeper").write_text("trap 'touch warned' TERM\nsleep 608 &\nwait\nexec sleep 608")
    command = launcher.format("sh sleeper {total}").replace("THEIRS", theirs.strip())
    # The shell outlives the harness, as a login shell does.
    cluster.prefix = [*APART[:-2], 'setsid "$@" & read signal; kill -$signal -$!; read end', "sh"]
    words = cluster.command(cluster.launching(command, "[env]\nOUT = '{out}'"), "history/finished")
    with subprocess.Popen(words, env=ENVIRONMENT, stdin=subprocess.PIPE, text=True) as shell:
        wait_until(lambda: f"ours {state}" in queue() and (state == "PENDING" or is_sleeping()))
        print(ending.value, file=shell.stdin, flush=True)
        wait_until(lambda: queue() == before and not is_sleeping(), 20)
    assert not (cluster.folder / "warned").exists()  # a trainer would have saved
    output_of("scancel", "--name=theirs")
    wait_until(lambda: not queue())


def is_sleeping():
    return "sleep 608" in output_of("ps", "-e", "-o", "args").splitlines()


def test_a_failed_job_is_an_error_with_its_exit_code_and_its_output(cluster):
    trainer = cluster.launching("sbatch --wrap 'echo no data in {out} {total}; exit 3'")
    [finding] = cluster.run(trainer, "history/longer_total", SQUEUE_NAMES="other")["cases"][0]["findings"]
    assert "exited with code 3" in finding["message"] and "no data in" in finding["facts"]["log"]


def test_a_job_that_could_not_be_followed_is_not_submitted(cluster):
    trainer = cluster.launching("sbatch -e errors train.sbatch {out} {total}")
    [finding] = cluster.run(trainer, "history/longer_total")["cases"][0]["findings"]
    assert "move that flag to an #SBATCH line" in finding["message"]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("srun python train.py", "Slurm would run it outside"),
        ("python launch.py", "outside the run's private layer"),
    ],
)
def test_check_lets_no_task_of_slurm_write_into_the_project(project, command, words):
    (project.folder / "launch.py").write_text("import os\nos.execvp('srun', ['srun', 'python', 'train.py'])")
    report = project.write().check(command=command)
    assert report["status"] == "ERROR" and words in json.dumps(report)


def test_the_pages_job_checks_a_script(project):
    (project.write().folder / "check.sbatch").write_text(CHECK_SCRIPT)
    output_of("sbatch", "--output=log", "check.sbatch", folder=project.folder)
    wait_until(lambda: not queue(), 600)
    assert re.search(r"^PASS Every resume", (project.folder / "log").read_text(), re.MULTILINE)
    assert {each.name for each in project.folder.iterdir()} == {"train.py", "check.sbatch", "log", "report"}


@pytest.mark.parametrize(
    ("bug", "verdicts"),
    [("", ["PASS", "PASS"]), ("no_barrier", ["PASS", "FAIL"])],
    ids=["sound", "no_barrier"],
)
def test_a_rank_of_mpirun_that_is_lost_in_a_save_harms_only_a_save_without_a_barrier(cluster, bug, verdicts):
    cluster.prefix = ON_HOST_1  # Open MPI wants more than a loopback interface
    trainer = cluster.launching(f"mpirun -n 2 --oversubscribe --bind-to none {SCRIPT}", RENDEZVOUS)
    report = cluster.run(trainer, "history/rank_lost_in_a_save", "--fast", BUG=bug, **ROOT_MAY)
    assert [case["status"] for case in report["cases"]] == verdicts
    for finding in report["cases"][1]["findings"]:
        assert "SIGKILL to its last rank in a save" in finding["message"] and "barrier" in finding["remedy"]


def test_the_pages_mpirun_passes_a_signal_to_ranks_on_two_hosts(cluster):
    command = MPI_TRAINER.split('"')[1].replace("node1,node2", "192.0.2.1,192.0.2.2")
    command = command.replace("-n 2", "-n 2 --bind-to none -x MASTER_ADDR -x MASTER_PORT")
    cluster.prefix = ON_HOST_1
    variables = ROOT_MAY | {
        "OMPI_MCA_plm_rsh_agent": str(TRAINERS / "on_host.sh"),
        "GLOO_SOCKET_IFNAME": "eth0",
    }
    keys = "signal = 'USR1'\nisolate = false\n" + RENDEZVOUS.replace("127.0.0.1", "192.0.2.1")
    cases = ["preempt", "history", "--only", "*=group", "--only", "*rank=last", "--keep"]
    assert cluster.verdicts(cluster.launching(command, keys), *cases, **variables) == ["PASS", "PASS"]
    assert all("rank 1 on host2" in log.read_text() for log in cluster.folder.glob("work/*/*/runs/*/log.txt"))


@pytest.mark.parametrize(
    ("bug", "case", "status"),
    [("", "*=group", "PASS"), ("", "*rank=last", "PASS"), ("saves_in_place", "*rank=last", "FAIL")],
)
def test_torchrun_on_two_hosts(cluster, bug, case, status):
    command = f"{TRAINERS}/two_hosts.sh {{port}} train.py --out {{out}} --total {{total}}"
    trainer = cluster.launching(command, "signal = 'TERM'\nisolate = false")
    [result] = cluster.run(trainer, "preempt", "history", "--only", case, "--keep", BUG=bug)["cases"]
    assert result["status"] == status
    assert "rank 0 on host1" in cluster.log("second") and "rank 1 on host2" in cluster.log("second")


def test_a_program_under_srun_resumes_exactly_but_no_crash_case_passes_unrecorded(cluster):
    text = re.sub(r"(?m)^faults.*", "", (ROOT / "reference_impl/trainer.toml").read_text())
    trainer = cluster.file(re.sub(r'(?m)^((train|resume) = "+\s*)', r"\1srun ", text))
    assert cluster.verdicts(trainer, "history/moved_folder") == ["PASS"]
    assert cluster.verdicts(trainer, "crash/kill") == ["INCONCLUSIVE"]
