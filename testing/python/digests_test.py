"""The probe's digests. Here the probe has no library, so host tensors take the path of a device's."""

import json
import socket
import subprocess
import textwrap
from pathlib import Path

import pytest
from conftest import ENVIRONMENT, PROBE, PYTHON, TRAINERS
from probe_test import run_source

CHECKS = Path(__file__).with_name("digest_checks.py").read_text()


def test_a_digest_follows_its_formula_and_a_step_fetches_all_of_its_digests_at_once(tmp_path):
    source = CHECKS + textwrap.dedent(
        """
        import sys
        fetches = []
        def count(frame, event, function):
            is_ours = "ckptcheck_probe" in frame.f_code.co_filename
            if event == "c_call" and is_ours and function.__name__ in ("item", "tolist", "cpu"):
                fetches.append(function.__name__) if torch.is_tensor(function.__self__) else None
        optimizer = torch.optim.AdamW(model.parameters(), torch.tensor(0.01))
        for _ in range(33):  # until then, one more digest shows whether the steps were a warm-up
            update(model(batches[0]))
        sys.setprofile(count)
        update(model(batches[1]))
        print(fetches)
        optimizer.state_dict()
        print(fetches)
        """
    )
    events, printed = run_source(tmp_path, source)
    assert printed == "['tolist']\n['tolist', 'tolist']\n"
    assert len(events["step"][-1]["gradients"]) == 4
    assert events["state"][-1]["state"]["optimizer"]["a.weight/step"] == 34


def test_the_library_for_host_memory_follows_the_same_formula(harness):
    script = harness.folder / "script.py"
    script.write_text(
        "import sys, torch\nfrom ckptcheck_probe.adapters.pytorch import word_sums\n"
        f"assert word_sums.sum_in_host_memory\n{CHECKS}\ntorch.save({{'done': 1}}, sys.argv[2] + '/last.pt')"
    )
    case = harness.folder / "case.toml"
    case.write_text("[runs.a]\n[[expect]]\nin = 'a.checkpoint'\nhas_keys = 'done'")
    trainer = harness.trainer(script)
    trainer.write_text(trainer.read_text().replace("metrics =", "# metrics ="))
    assert harness.run(trainer, case)["status"] == "PASS"


def whole_of(parts):
    labels, digests = zip(*(each.rsplit(" ", 1) for each in parts))
    if "part" not in labels[0]:
        [whole] = set(parts)
        return whole
    assert [each.partition("; ")[2] for each in labels] == ["part 1 of 2]", "part 2 of 2]"]
    return f"{labels[0].partition(';')[0]}] {sum(int(each, 16) for each in digests) % 2**64:016x}"


@pytest.mark.full
def test_ranks_count_the_same_steps_and_their_shards_add_up_without_a_collective(tmp_path):
    (tmp_path / "settings.json").write_text('{"gather": true}')
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    probe = {"CKPTCHECK_PROBE": str(tmp_path), "PYTHONPATH": str(PROBE)}
    command = [TRAINERS / "large/two_ranks.sh", port, PYTHON, TRAINERS / "large/shards.py"]
    subprocess.run(command, env=ENVIRONMENT | probe, cwd=tmp_path, check=True)

    traces = [list(map(json.loads, file.read_text().splitlines())) for file in tmp_path.glob("*.jsonl")]
    traces.sort(key=lambda trace: trace[0]["rank"])
    assert [sum(event["event"] == "step" for event in trace) for trace in traces] == [6, 6]
    starts = [next(e for e in trace if e["event"] == "start")["state"]["weights"] for trace in traces]
    first, second = (json.loads((tmp_path / f"digests-{rank}.json").read_text()) for rank in range(2))
    assert {name: whole_of([start[name] for start in starts]) for name in starts[0]} == first["weights"]
    assert len(first["pairs"]) == 16
    for (own, whole), (other, _) in zip(first["pairs"], second["pairs"]):
        assert whole_of([own, other]) == whole
