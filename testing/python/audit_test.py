"""`ckptcheck audit` on the folders that real runs leave."""

import json
import os
import pty
import re
import shutil
import subprocess
import threading
from pathlib import Path
from xml.etree import ElementTree

import pytest
from conftest import ENVIRONMENT, PROGRAM, PYTHON, ROOT, TRAINERS, assert_shows

HARMLESS = "clean resumed killed accumulation frozen unfrozen_late no_dropout cosine_restarts".split()
HABITS = {
    "plain": ["fp16", "reseeded"],
    "dcp": [],
    "accelerate": ["fp16"],
    "trainer": ["only_model", "lora"],
    "lightning": ["per_epoch"],
}
LOSSES = {
    "optimizer": "FAIL optimizer",
    "scheduler": "FAIL schedule",
    "warm_up": "FAIL schedule",
    "rng": "FAIL rng",
    "data": "FAIL data",
    "weights": "FAIL weights",
    "best": "FAIL other",
    "steps": "FAIL step",
}
# Beside a scheduler whose count is right, one drop of the learning rate may have been planned.
SUSPECTS = ["trainer/warm_up", "lightning/warm_up"]


def generate(script, *arguments):
    subprocess.run(
        [PYTHON, TRAINERS / script, *arguments], env=ENVIRONMENT, check=True, stdout=subprocess.DEVNULL
    )


def age(folder):
    """Gives every file one time, as some copies do."""
    for path in folder.rglob("*"):
        os.utime(path, (1e9, 1e9), follow_symlinks=False)


def audit(folder, *flags):
    done = subprocess.run([PROGRAM, "audit", folder, "--json", *flags], capture_output=True)
    report = json.loads(done.stdout)
    assert done.returncode == ["PASS", "FAIL", "ERROR", "INCONCLUSIVE"].index(report["status"])
    return report


def latest(folder):
    done = subprocess.run([PROGRAM, "audit", folder, "--latest"], capture_output=True)
    assert done.returncode == (0 if done.stdout else 1)
    return os.path.relpath(os.fsdecode(done.stdout.removesuffix(b"\n")), folder) if done.stdout else None


def rows(report, folder):
    return {os.path.relpath(row["path"], folder): row for row in report["checkpoints"]}


def unusual(report, folder):
    return {
        name: row["condition"] for name, row in rows(report, folder).items() if row["condition"] != "complete"
    }


def signs(report):
    return [f"{finding['status']} {finding['component']}" for finding in report["findings"]]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    generate(
        "audited_runs.py",
        folder,
        "plain/clean",
        "trainer/clean",
        "trainer/optimizer",
        "accelerate/clean",
        "dcp/clean",
    )
    return folder


def copy_of(source, folder):
    shutil.copytree(source, folder / "out")
    age(folder)
    return folder / "out"


@pytest.mark.parametrize("framework", HABITS)
def test_each_loss_is_named_and_no_habit_raises_an_alarm(tmp_path, framework):
    harmless = HARMLESS + HABITS[framework]
    generate("audited_runs.py", tmp_path, *(f"{framework}/{kind}" for kind in [*harmless, *LOSSES]))
    age(tmp_path)
    for kind in harmless:
        folder = tmp_path / framework / kind
        report = audit(folder)
        assert (report["status"], report["findings"]) == ("PASS", []), kind
        if kind == "only_model":
            assert report["resume_from"] is latest(folder) is None
            continue
        assert {4, 8, 12, 16, 20} <= {row["step"] for row in report["checkpoints"]}, kind
        assert rows(report, folder)[latest(folder)]["path"] == report["resume_from"]
        assert rows(report, folder)[latest(folder)]["step"] == 20, kind
    for kind, expected in LOSSES.items():
        report = audit(tmp_path / framework / kind)
        is_suspect = f"{framework}/{kind}" in SUSPECTS
        assert signs(report) == [expected.replace("FAIL", "INCONCLUSIVE") if is_suspect else expected], kind
        assert {row["status"] for row in report["checkpoints"]} == {"PASS"}, kind
        steps = {row["path"]: row["step"] for row in report["checkpoints"]}
        between = [steps.get(path) for path in report["findings"][0]["facts"]["between"]]
        assert kind == "steps" or between == [8, 12], kind


def test_the_layouts_of_plain_scripts(tmp_path):
    generate("audited_layouts.py", tmp_path)
    age(tmp_path)
    exports = {f"model_epoch_{epoch}.pth": "weights_only" for epoch in (1, 2, 3)}
    # The number of rows, those that are not complete, the one to resume from, and the restarts.
    expected = {
        "by_epoch": (
            12,
            {"model_best.pth": "weights_only"},
            "weights/resnet18_e11_acc0.790.pth.tar",
            ["FAIL optimizer"],
        ),
        "pairs": (3, {"model_000030.pt": "incomplete"}, "model_000020.pt", []),
        "ranks": (3, {"ckpt_step30_rank0.pt": "incomplete"}, "ckpt_step20_rank0.pt", []),
        "folders": (4, {"iter-40": "incomplete"}, "iter-30", []),
        "overwritten": (1, {}, "ckpt.pt", []),
        "one_folder": (1, {}, ".", []),
        "ring": (3, {}, "ckpt_0.pt", []),
        "steps_in_epoch": (5, {}, "ckpt_5.pt", []),
        "chained_schedule_lost": (4, {}, "ckpt_40.pt", ["FAIL schedule"]),
        "with_data": (3, {}, "30.pt", []),
        "sweep": (14, {}, "multirun/1/last.pt", []),
        "gan": (3, {}, "gan-150.pt", []),
        "links": (7, {"best.pt": "incomplete", "ckpt_40.pt.tmp": "temporary"}, "ckpt_30.pt", []),
        "interrupted": (3, {}, "last.pt", []),
        "not_finite": (3, {"ckpt_30.pt": "not_finite"}, "ckpt_20.pt", []),
        "key_dropped": (3, {"ckpt_30.pt": "incomplete"}, "ckpt_20.pt", []),
        "optimizer_dropped": (4, dict.fromkeys(["ckpt_30.pt", "ckpt_40.pt"], "incomplete"), "ckpt_20.pt", []),
        "one_model_of_two": (
            7,
            {"D_30.pth": "damaged", "G_30.pth": "incomplete", "G_40.pth": "incomplete"},
            "D_20.pth",
            [],
        ),
        "rare_parameter_and_ema": (3, {}, "ckpt_30.pt", ["FAIL optimizer", "FAIL ema"]),
        "streamed": (6, {}, "ckpt_60.pt", []),
        "second_attempt": (5, {}, "epoch=3-loss=-0.03.ckpt", []),
        "folds": (3, {}, "model_2.pt", []),
        "lesser_best": (3, {"best.pt": "export"}, "ckpt_20.pt", []),
        "uneven_draws": (4, {}, "ckpt_40.pt", ["INCONCLUSIVE rng"]),
        "exports": (3, exports, None, []),
    }
    found = {}
    for folder in tmp_path.iterdir():
        report = audit(folder)
        found[folder.name] = (
            len(report["checkpoints"]),
            unusual(report, folder),
            latest(folder),
            signs(report),
        )
        if folder.name == "uneven_draws":
            assert "from draw 2100 of its seed to draw 900" in report["findings"][0]["message"]
        assert latest(folder) == (report["resume_from"] and os.path.relpath(report["resume_from"], folder))
    assert found == expected


def flip(file):
    """Changes one bit of the first tensor, which follows its name and padding in the archive."""
    content = bytearray(file.read_bytes())
    name = re.search(rb"PK\x03\x04.{22}(..)(..)\w+/data/0", content, re.DOTALL)
    content[name.end() + int.from_bytes(name[2], "little")] ^= 1
    file.write_bytes(content)


def halve(file):
    os.truncate(file, file.stat().st_size // 2)


@pytest.mark.parametrize(
    ("framework", "file", "harm", "condition", "previous"),
    [
        ("plain", "ckpt_20.pt", flip, "damaged", "ckpt_16.pt"),
        ("plain", "ckpt_20.pt", halve, "damaged", "ckpt_16.pt"),
        ("trainer", "checkpoint-20/model.safetensors", halve, "damaged", "checkpoint-16"),
        ("trainer", "checkpoint-20/optimizer.pt", Path.unlink, "incomplete", "checkpoint-16"),
        ("trainer", "checkpoint-20/trainer_state.json", Path.unlink, "incomplete", "checkpoint-16"),
        (
            "accelerate",
            "checkpoints/checkpoint_4/scheduler.bin",
            Path.unlink,
            "incomplete",
            "checkpoints/checkpoint_3",
        ),
        (
            "accelerate",
            "checkpoints/checkpoint_4/optimizer.bin",
            lambda file: file.write_bytes(bytes(99)),
            "damaged",
            "checkpoints/checkpoint_3",
        ),
        ("dcp", "step-20/.metadata", Path.unlink, "incomplete", "step-16"),
        ("dcp", "step-20/__0_0.distcp", flip, "damaged", "step-16"),
        ("dcp", "step-20/__0_0.distcp", halve, "damaged", "step-16"),
    ],
)
def test_a_faulty_checkpoint_hides_no_other(runs, tmp_path, framework, file, harm, condition, previous):
    out = copy_of(runs / framework / "clean", tmp_path)
    harm(out / file)
    age(out)
    report = audit(out)
    failed = [(name, row["condition"]) for name, row in rows(report, out).items() if row["status"] != "PASS"]
    assert failed == [(os.path.dirname(file) or file, condition)]
    assert (report["status"], report["findings"], latest(out)) == ("FAIL", [], previous)


def test_a_missing_best_checkpoint_is_a_fault_that_does_not_stop_a_resume(runs, tmp_path):
    out = copy_of(runs / "trainer/clean", tmp_path)
    state = out / "checkpoint-20/trainer_state.json"
    state.write_text(state.read_text().replace(str(runs), "/moved"))
    assert audit(out)["status"] == "PASS"
    shutil.rmtree(out / "checkpoint-8")
    assert [finding["code"] for finding in rows(audit(out), out)["checkpoint-20"]["findings"]] == [
        "best_missing"
    ]
    assert latest(out) == "checkpoint-20"


def test_a_save_that_is_being_written_is_passed_over(runs, tmp_path):
    out = copy_of(runs / "plain/clean", tmp_path)
    with open(out / "ckpt_20.pt", "ab"):
        report = audit(out)
        assert (report["status"], unusual(report, out)) == ("PASS", {"ckpt_20.pt": "being_written"})
        assert latest(out) == "ckpt_16.pt"

    stop = threading.Event()

    def write_as_another_machine_would():
        while not stop.wait(0.2):
            with open(out / "ckpt_24.pt", "ab") as file:
                file.write(b"PK\3\4")

    (out / "ckpt_24.pt").write_bytes(b"PK\3\4")
    writer = threading.Thread(target=write_as_another_machine_would)
    writer.start()
    report = audit(out)
    stop.set()
    writer.join()
    assert unusual(report, out) == {"ckpt_24.pt": "being_written"}
    assert unusual(audit(out), out) == {"ckpt_24.pt": "damaged"}


def test_latest_opens_no_older_checkpoint_and_an_audit_writes_nothing(runs, tmp_path):
    out = copy_of(runs / "trainer/clean", tmp_path)
    files = [path for path in out.glob("checkpoint-*/*")]
    assert latest(out) == "checkpoint-20"
    assert {path.parent.name for path in files if path.stat().st_atime > 1e9} <= {"checkpoint-20"}
    audit(out)
    assert {path.stat().st_mtime for path in [out, *out.rglob("*")]} == {1e9}


def test_no_folder_and_no_checkpoint(tmp_path):
    assert latest(tmp_path / "missing") is latest(tmp_path) is None
    assert "No such file" in audit(tmp_path / "missing")["error"]
    assert audit(tmp_path)["code"] == "no_checkpoint"


def test_names_stay_text_and_the_report_draws_the_run(runs, tmp_path):
    out = copy_of(runs / "trainer/optimizer", tmp_path)
    name = os.fsdecode(b"<b> \xff\x1b[2J run")
    out = out.rename(tmp_path / name)
    assert latest(tmp_path) == f"{name}/checkpoint-20"
    assert b"\x1b" not in subprocess.run([PROGRAM, "audit", tmp_path], capture_output=True).stdout
    for _ in range(2):
        report = audit(out, "--report", tmp_path / "report")
    assert json.loads((tmp_path / "report/report.json").read_text()) == report
    page = (tmp_path / "report/index.html").read_text()
    assert "<b>" not in page
    figure = ElementTree.fromstring(re.search("<svg.*?</svg>", page, re.DOTALL)[0])
    assert [text.text for text in figure.iterfind("text[@class='panel']")] == [
        "loss",
        "learning rate",
        "norm of the weights",
        "norm of the first moments",
        "norm of the second moments",
    ]
    assert len(figure.findall("g[@class='save PASS']")) == 6
    assert len(figure.findall("rect[@class='restart FAIL']")) == 1
    assert ElementTree.parse(tmp_path / "report/junit.xml").getroot().get("failures") == "1"


def test_the_norms_are_pytorchs(runs):
    script = (
        "import sys, torch; state = torch.load(sys.argv[1]); moments = state['optimizer']['state'].values()\n"
        "groups = [[each[key] for each in moments] for key in ('exp_avg', 'exp_avg_sq')]\n"
        "for group in (state['model'].values(), *groups):\n"
        "    print(torch.cat([tensor.double().flatten() for tensor in group]).norm().item())"
    )
    row = audit(runs / "plain/clean")["checkpoints"][0]
    truth = subprocess.run(
        [PYTHON, "-c", script, row["path"]], capture_output=True, check=True
    ).stdout.split()
    assert [row["norms"][key] for key in ("weights", "first_moment", "second_moment")] == pytest.approx(
        list(map(float, truth))
    )


def test_a_terminal_sees_progress(tmp_path):
    size = 4 << 30
    header = json.dumps(
        {"weight": {"dtype": "F32", "shape": [size // 4], "data_offsets": [0, size]}}
    ).encode()
    (tmp_path / "model_1.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    os.truncate(tmp_path / "model_1.safetensors", 8 + len(header) + size)
    ours, theirs = pty.openpty()
    with subprocess.Popen([PROGRAM, "audit", tmp_path], stderr=theirs, env={"TERM": "xterm"}) as child:
        os.close(theirs)
        assert re.search(rb"reading model_1.safetensors \(1 of 1\), \d+%", os.read(ours, 1000))
        child.kill()


def test_the_commands_of_the_manual(runs, tmp_path):
    out = copy_of(runs / "trainer/optimizer", tmp_path)
    halve(out / "checkpoint-20/optimizer.pt")
    age(out)
    (tmp_path / "train.py").write_text("import sys; print('train.py got', *sys.argv[1:])")
    environment = ENVIRONMENT | {"PATH": f"{Path(PROGRAM).parent}:{ENVIRONMENT['PATH']}"}
    outputs = []
    for kind, block in re.findall(
        r"```(sh|text)\n(.*?)```", (ROOT / "docs/audit-a-run.md").read_text(), re.DOTALL
    ):
        command, *shown = [block] if kind == "sh" else block.removeprefix("$ ").splitlines()
        outputs.append(
            subprocess.run(
                ["bash", "-c", command], cwd=tmp_path, env=environment, capture_output=True, text=True
            ).stdout
        )
        assert_shows(outputs[-1], shown)
    assert "train.py got --resume out/checkpoint-16\n" in outputs
    assert (tmp_path / "report/index.html").exists()
