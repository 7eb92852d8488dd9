"""The probe by itself: what it sees of a script, and that the script cannot tell."""

import json
import shlex
import subprocess
import textwrap

import pytest
from conftest import ENVIRONMENT, PROBE, PYTHON, TRAINERS

PRELUDE = """
import torch
from torch import nn
torch.manual_seed(0)
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.norm = nn.Linear(4, 4), nn.BatchNorm1d(4)
    def forward(self, x, *, scale=None):
        return self.norm(self.a(x if scale is None else x * scale)).tanh().sum()
model = Net()
optimizer = torch.optim.AdamW(model.parameters())
batches = torch.randn(3, 2, 4)
def update(loss):
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
"""


def observe(folder, *words, path=""):
    """The events of each kind, and what the script printed."""
    (folder / "settings.json").write_text("{}")
    probe = {"CKPTCHECK_PROBE": str(folder), "PYTHONPATH": f"{PROBE}{path}"}
    printed = subprocess.check_output([PYTHON, *words], env=ENVIRONMENT | probe, text=True, cwd=folder)
    events = {}
    for file in folder.glob("*.jsonl"):
        for line in map(json.loads, file.read_text().splitlines()):
            events.setdefault(line["event"], []).append(line)
    assert "blind" not in events
    return events, printed


def run_source(folder, source):
    (folder / "script.py").write_text(PRELUDE + textwrap.dedent(source))
    return observe(folder, "script.py")


def batches_of(events, key="batch/argument 1"):
    return [step["inputs"]["data"][key] for step in events["step"]]


@pytest.mark.parametrize(
    "command",
    [
        "torch_exact.py --compile aot_eager",
        pytest.param("torch_exact.py", marks=pytest.mark.full),
        pytest.param("hf_trainer.py --noise --accum 2", marks=pytest.mark.full),
        pytest.param("lightning_trainer.py", marks=pytest.mark.full),
        pytest.param("accelerate_loop.py", marks=pytest.mark.full),
    ],
)
def test_every_loss_has_the_same_bits_with_the_probe(tmp_path, command):
    script, *flags = shlex.split(command)
    words = [TRAINERS / script, "--total", "12", *flags, "--out"]
    subprocess.check_output([PYTHON, *words, tmp_path / "plain"], env=ENVIRONMENT)
    events, _ = observe(tmp_path, *words, tmp_path / "probed")
    plain, probed = ((tmp_path / run / "metrics.jsonl").read_text() for run in ("plain", "probed"))
    assert probed == plain
    logged = [json.loads(line)["loss"] for line in plain.splitlines()]
    assert [step["loss"] for step in events["step"]] == pytest.approx(logged, rel=1e-6)


def test_it_sees_keyword_batches_and_all_state_by_name(tmp_path):
    events, _ = run_source(
        tmp_path,
        """
        import random, numpy
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
        scaler = torch.amp.GradScaler("cpu", init_scale=4)
        noise, mixer = torch.Generator().manual_seed(1), numpy.random.default_rng(1)
        for step, batch in enumerate(batches):
            with torch.no_grad():
                model(batch + 1)
            model(batch + 2)  # an evaluation that forgets no_grad
            random.random(), mixer.random()
            loss = model(x=batch, scale=torch.rand(4, generator=noise))
            scaler.scale(loss * (float("inf") if step == 1 else 1)).backward()
            scaler.step(optimizer)
            scaler.update()
            scheduler.step()
            optimizer.zero_grad()
        """,
    )
    steps, end = events["step"], events["end"][0]["state"]
    assert [sorted(step["inputs"]["data"]) for step in steps] == [["batch/scale", "batch/x"]] * 3
    assert len(set(batches_of(events, "batch/x"))) == 3
    assert ["loss" in step for step in steps] == [True, False, True]
    assert [step["inputs"]["scaler"]["GradScaler/scale"] for step in steps] == [4, 4, 2]
    assert [step["inputs"]["schedule"]["rate/AdamW/0"] for step in steps] == [1e-3, 5e-4, 2.5e-4]
    assert steps[2]["drew"] == {"between": ["mixer", "noise", "python"]}
    assert (
        sorted(steps[0]["gradients"])
        == sorted(end["weights"])
        == ["a.bias", "a.weight", "norm.bias", "norm.weight"]
    )
    assert end["buffers"]["norm.num_batches_tracked"] == 9
    assert end["optimizer"]["a.weight/step"] == 2
    assert end["schedule"]["StepLR/last_epoch"] == 3


@pytest.mark.parametrize(
    "making",
    [
        "forward = torch.compile(model, backend=counting, fullgraph=True)",
        "forward = torch.compile(lambda x: model(x), backend=counting, fullgraph=True)",
        pytest.param(
            "model.compile(backend=counting, fullgraph=True); forward = model", marks=pytest.mark.full
        ),
        pytest.param(
            "forward = torch.compile(backend=counting, fullgraph=True)(lambda x: model(x))",
            marks=pytest.mark.full,
        ),
    ],
)
def test_a_full_graph_compiles_once_and_its_batches_are_seen(tmp_path, making):
    events, printed = run_source(
        tmp_path,
        f"""
        def counting(graph, inputs):
            print("compiled")
            return graph
        {making}
        for batch in batches:
            update(forward(batch))
        """,
    )
    assert printed == "compiled\n"
    assert len(set(batches_of(events))) == 3
    assert "a.weight" in events["start"][0]["state"]["weights"]
    assert "norm.running_mean" in events["end"][0]["state"]["buffers"]


def test_a_function_whose_loaders_workers_ignore_sigterm_still_ends(tmp_path):
    events, _ = run_source(
        tmp_path,
        """
        import signal
        signal.alarm(120)
        def train():
            shield = lambda _: signal.signal(signal.SIGTERM, signal.SIG_IGN)
            rows = iter(torch.utils.data.DataLoader(batches, None, num_workers=1, worker_init_fn=shield))
            for _ in range(2):
                update(model(next(rows)))
        train()
        """,
    )
    assert (len(events["step"]), len(events["end"])) == (2, 1)


def test_a_deque_in_the_optimizers_state_is_seen(tmp_path):
    events, _ = run_source(
        tmp_path,
        """
        import collections
        update(model(batches[0]))
        optimizer.state[model.a.bias]["recent"] = collections.deque([0.25])
        """,
    )
    state = events["end"][0]["state"]["optimizer"]
    assert [value for key, value in state.items() if "recent" in key] == [0.25]


def test_a_compiled_function_may_hold_the_whole_step(tmp_path):
    events, _ = run_source(
        tmp_path,
        """
        step = torch.compile(lambda x: update(model(x)), backend="eager")
        for batch in batches:
            step(batch)
        """,
    )
    assert len(set(batches_of(events))) == 3
    assert len({step["gradients"]["a.weight"] for step in events["step"]}) == 3


def test_tracing_vmap_and_a_step_that_raises_do_not_stop_it(tmp_path):
    events, _ = run_source(
        tmp_path,
        """
        if hasattr(torch.jit, "trace"):
            traced = torch.jit.trace(nn.Sequential(nn.Linear(4, 4)), batches[0])
        def closure():
            raise MemoryError
        for batch in batches:
            torch.func.vmap(model.a)(batch)
            try:
                optimizer.step(closure)
            except MemoryError:
                update(model(batch))
        """,
    )
    assert len(set(batches_of(events))) == 3


def test_a_lenient_load_hides_nothing_and_a_retry_replaces_a_refusal(tmp_path):
    events, _ = run_source(
        tmp_path,
        """
        saved = model.state_dict()
        try:
            model.load_state_dict({"module." + key: value for key, value in saved.items()})
        except RuntimeError:
            saved["stray"] = saved.pop("a.bias")
            model.load_state_dict(saved, strict=False)
        update(model(batches[0]))
        """,
    )
    [load] = events["load"]
    assert (load["missing"], load["unexpected"]) == (["a.bias"], ["stray"])
    assert len(load["loaded"]) == 6


def test_hashes_depend_on_values_alone_and_need_little_memory(tmp_path):
    _, printed = run_source(
        tmp_path,
        """
        import resource
        from ckptcheck_probe.adapters.pytorch.digest import digest
        peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        large = torch.arange(64 << 20, dtype=torch.int32).view(8192, 8192)
        before = peak()
        transposed = digest(large.T)
        assert peak() - before < 100, "a quarter of a gibibyte was copied at once"
        assert transposed == digest(large.T.contiguous()) != digest(large)
        large[-1, -1] ^= 1
        assert transposed != digest(large.T)
        assert digest(torch.zeros(2)) != digest(-torch.zeros(2))
        assert digest(torch.eye(3).to_sparse()) != digest(2 * torch.eye(3).to_sparse())
        ones = lambda scale: torch.quantize_per_tensor(scale * torch.ones(3), scale, 0, torch.qint8)
        assert digest(ones(1.0)) == digest(ones(1.0)) != digest(ones(2.0))
        zeros = torch.zeros(2).long()
        rows = lambda s: torch.quantize_per_channel(s[:, None], s.double(), zeros, 0, torch.qint8)
        assert digest(rows(torch.ones(2))) != digest(rows(2 * torch.ones(2)))
        assert digest(torch.ones(3, dtype=torch.bfloat16)).startswith("bfloat16[3] ")
        print("done")
        """,
    )
    assert printed == "done\n"


def test_an_existing_sitecustomize_still_runs_and_torch_is_not_imported(tmp_path):
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs/sitecustomize.py").write_text("MARK = 7\nprint('theirs')")
    source = "import sitecustomize, sys; print(sitecustomize.MARK, 'torch' in sys.modules)"
    assert observe(tmp_path, "-c", source, path=f":{tmp_path}/theirs") == ({}, "theirs\n7 False\n")
