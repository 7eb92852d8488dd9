"""The probe under the habits of large runs: it sees their steps, and changes nothing about them."""

import subprocess
import textwrap

import pytest
from conftest import ENVIRONMENT, FULL, PROBE, PYTHON, causes
from probe_test import batches_of, run_source

WEIGHTS = ["a.bias", "a.weight", "norm.bias", "norm.weight"]


def test_it_keeps_no_activation_alive_and_follows_the_training_across_threads(tmp_path):
    events, printed = run_source(
        tmp_path,
        """
        import weakref
        from concurrent.futures import ThreadPoolExecutor
        alive = weakref.WeakSet()
        def loss_of(batch):
            outputs = {"logits": model.a(batch)}
            alive.add(outputs["logits"])
            teacher = batch.exp()
            alive.add(teacher)
            return model.norm(outputs["logits"] + teacher).mean(0).sum() + outputs["logits"].sum()
        def on_a_thread(action):
            with ThreadPoolExecutor() as pool:
                pool.submit(action).result()
        def step(batch):
            loss = loss_of(batch)
            on_a_thread(loss.backward)
            print(len(alive), end=" ")
            last = model.a(batch)
            alive.add(last)
            optimizer.step()
            optimizer.zero_grad()
        def loop():
            for batch in batches:
                step(batch)
                with torch.no_grad():
                    model(batch)
                print(len(alive), end=" ")
        on_a_thread(loop)
        """,
    )
    assert printed.split() == ["0"] * 6
    assert [sorted(step["gradients"]) for step in events["step"]] == [WEIGHTS] * 3
    assert all("loss" in step and "data" in step["inputs"] for step in events["step"])


@FULL
def test_steps_inside_a_backward_pass_are_one_update_on_any_thread(tmp_path):
    events, _ = run_source(
        tmp_path,
        """
        import threading
        def hook(parameter):
            thread = threading.Thread(target=lambda: (own[parameter].step(), own[parameter].zero_grad()))
            thread.start()
            thread.join()
        own = {p: torch.optim.Adam([p], 0.1) for p in model.parameters()}
        for p in own:
            p.register_post_accumulate_grad_hook(hook)
        for batch in batches:
            model(batch).backward()
        """,
    )
    assert [sorted(step["gradients"]) for step in events["step"]] == [WEIGHTS] * 3
    assert events["step"][-1]["state"]["weights"] == events["end"][0]["state"]["weights"]
    assert list(events["step"][0]["inputs"]["schedule"].values()) == [0.1] * 4


@FULL
def test_an_optimizer_that_compiles_to_a_full_graph_still_does_and_its_steps_are_seen(tmp_path):
    events, printed = run_source(
        tmp_path,
        """
        def counting(graph, inputs):
            print("compiled")
            return graph
        class Sign(torch.optim.Optimizer):
            @torch.no_grad()
            def step(self):
                for p in self.param_groups[0]["params"]:
                    p.sub_(p.grad.sign(), alpha=self.param_groups[0]["lr"])
        optimizer = Sign(model.parameters(), {"lr": 0.1})
        @torch.compile(backend=counting, fullgraph=True)
        def step():
            optimizer.step()
            for p in model.parameters():
                p.grad = None
        for batch in batches:
            model(batch).backward()
            step()
        """,
    )
    assert printed == "compiled\n"
    assert [sorted(step["gradients"]) for step in events["step"]] == [WEIGHTS] * 3
    assert len(set(batches_of(events))) == 3
    assert events["step"][-1]["state"]["weights"] == events["end"][0]["state"]["weights"]


@FULL
def test_selective_checkpointing_does_not_count_the_probes_operations(tmp_path):
    events, _ = run_source(
        tmp_path,
        """
        from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
        kept = [torch.ops.aten.mul.Tensor, torch.ops.aten.sum.default]
        region = lambda x: (model.a(x) * x).tanh().sum()
        for batch in batches:
            expected = torch.autograd.grad(region(batch), model.a.weight)[0]
            contexts = lambda: create_selective_checkpoint_contexts(kept)
            checkpoint(region, batch, use_reentrant=False, context_fn=contexts).backward()
            assert torch.equal(model.a.weight.grad, expected)
            optimizer.step()
            optimizer.zero_grad()
        """,
    )
    assert len({step["gradients"]["a.weight"] for step in events["step"]}) == 3


# It stands in for CUDA's side of a graph. A capture records operations and leaves the script's tensors as
# they were, a replay runs them with no Python hook, and nothing may read a value in between.
RECORDED_GRAPHS = """
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
import sys
class Recording(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation._schema.is_mutable and torch.is_tensor(args[0]):
            self.before.append((args[0], args[0].clone()))
        result = operation(*args, **kwargs or {})
        if operation.namespace == "aten" and not operation.is_view:
            self.calls.append((operation, args, kwargs or {}, result))
        return result
def forbid_reads(frame, event, function):
    if event == "c_call" and function.__name__ in ("item", "tolist", "data_ptr", "get_state"):
        print("read during a capture:", frame.f_code.co_name)
def begin(graph, **_):
    graph.mode = Recording()
    graph.mode.calls, graph.mode.before = [], []
    graph.mode.__enter__()
    sys.setprofile(forbid_reads)
def end(graph):
    sys.setprofile(None)
    graph.mode.__exit__(None, None, None)
    for tensor, values in reversed(graph.mode.before):
        tensor.data.copy_(values)
@torch.no_grad()
def replay(graph):
    for operation, args, kwargs, result in graph.mode.calls:
        for old, new in zip(tree_leaves(result), tree_leaves(operation(*args, **kwargs))):
            if torch.is_tensor(old):
                old.data.copy_(new)
base = torch._C._CUDAGraph
if torch.backends.cuda.is_built():
    sys.exit(print("has CUDA"))
base.__new__ = staticmethod(lambda kind, *_: object.__new__(kind))
base.__init__ = lambda *_: None
base.capture_begin, base.capture_end, base.replay = begin, end, replay
"""


@FULL
@pytest.mark.parametrize("captures_the_step", [True, False])
def test_nothing_is_read_during_a_graphs_capture_and_its_replays_are_steps(tmp_path, captures_the_step):
    plain = """
        import numpy, random
        numpy.random.seed(0), random.seed(0)
        model = nn.Linear(4, 1)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        """
    eager = "for batch in batches: update(model(batch).square().sum())"
    graphed = f"""
        graph, static = torch.cuda.CUDAGraph(), torch.zeros(2, 4)
        graph.capture_begin()
        model(static).square().sum().backward()
        if {captures_the_step}: optimizer.step()
        graph.capture_end()
        for batch in batches:
            static.copy_(batch)
            graph.replay()
            if not {captures_the_step}: optimizer.step()
        """
    for name in ("eager", "graphed"):
        (tmp_path / name).mkdir()
    events, printed = run_source(tmp_path / "graphed", RECORDED_GRAPHS + textwrap.dedent(plain + graphed))
    if printed == "has CUDA\n":
        pytest.skip("NOT RUN: the stand-in for CUDA graphs needs a PyTorch that was built without CUDA")
    assert printed == ""
    expected, _ = run_source(tmp_path / "eager", plain + eager)
    assert len(events["step"]) == 3
    assert events["step"] == expected["step"]


@FULL
def test_an_optimizers_state_is_restored_where_its_graph_looks_for_it(project):
    script = """
import argparse, copy
parser = argparse.ArgumentParser(); parser.add_argument("--resume"); path = parser.parse_args().resume
torch.manual_seed(0)
model, static, batches = torch.nn.Linear(4, 1), torch.ones(2, 4), torch.randn(9, 2, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
saved = {"model": copy.deepcopy(model.state_dict()), "step": 0}
def update(): optimizer.zero_grad(); model(static).square().sum().backward(); optimizer.step()
update()
graph = torch.cuda.CUDAGraph()
graph.capture_begin(); update(); graph.capture_end()
saved = torch.load(path) if path else saved
model.load_state_dict(saved["model"])
for state in optimizer.state.values(): state["momentum_buffer"].zero_()
for step in range(saved["step"] + 1, 10):
    static.copy_(batches[step - 1]); graph.replay()
    if step % 3 == 0: torch.save(dict(model=model.state_dict(), step=step), "last.pt")
"""
    (project.folder / "train.py").write_text("import torch" + RECORDED_GRAPHS + script)
    if project.plain().stdout == b"has CUDA\n":
        pytest.skip("NOT RUN: the stand-in for CUDA graphs needs a PyTorch that was built without CUDA")
    assert causes(project.check()) == [("optimizer", True)]


def run_unprobed(folder, source):
    environment = ENVIRONMENT | {"PYTHONPATH": f"{PROBE}:{folder}"}
    words = [PYTHON, "-c", textwrap.dedent(source)]
    return subprocess.check_output(words, env=environment, text=True, cwd=folder)


def test_a_pause_passes_over_inductors_reader_and_waits_for_a_thread_that_keeps_writing(tmp_path):
    (tmp_path / "compile_worker").mkdir()
    (tmp_path / "compile_worker/subproc_pool.py").write_text("def _recv_msg(pipe): pipe.read(1)")
    printed = run_unprobed(
        tmp_path,
        """
        import os, threading, time, types
        from ckptcheck_probe.core import pause
        from compile_worker.subproc_pool import _recv_msg
        own = pause.Pause(".")
        def start(function, *args):
            (thread := threading.Thread(target=function, args=args, daemon=True)).start()
            return thread
        start(_recv_msg, open(os.pipe()[0], "rb", buffering=0))
        own.let_background_saves_finish()
        print(len(own.always_busy))

        # Each nap takes a second of this clock, in which the saver writes one piece, or rests if it has none.
        now, pieces, (orders, order), (answers, answer) = [0], [], os.pipe(), os.pipe()
        def save():
            with open(os.devnull, "wb", buffering=0) as file:
                while os.read(orders, 1):
                    file.write(bytes(pieces.pop() if pieces else 0))
                    os.write(answer, b".")
        def nap(_):
            now[0] += 1
            os.write(order, b".")
            os.read(answers, 1)
        pause.time = types.SimpleNamespace(sleep=nap, monotonic=lambda: now[0])
        start(save)
        for count in (0, 0, 30):
            now[0], pieces[:] = 0, [1 << 20] * count
            own.let_background_saves_finish()
            print(now[0] > pause.PATIENCE, len(pieces))
        """,
    )
    assert printed.splitlines() == ["0", "True 0", "False 0", "True 0"]


@FULL
def test_a_pause_does_not_wait_for_lightnings_progress_bar(tmp_path):
    source = """
        import threading
        from lightning.pytorch.callbacks.progress.rich_progress import CustomProgress
        from ckptcheck_probe.core.pause import Pause
        CustomProgress().start()
        (own := Pause(".")).let_background_saves_finish()
        print("threads", threading.active_count() > 1, len(own.always_busy))
        """
    assert "threads True 0" in run_unprobed(tmp_path, source)


def test_asyncio_works_in_a_fork_server_that_imports_what_a_run_has_listed(tmp_path):
    listed = run_unprobed(tmp_path, "import asyncio, sys; print([*sys.modules])")
    source = f"""
        from ckptcheck_probe.forkserver.server import *
        preload(in_safe_order({listed.strip()}))
        import asyncio
        async def main(): print(asyncio.current_task() is not None)
        asyncio.run(main())
        """
    assert run_unprobed(tmp_path, source) == "True\n"


@pytest.mark.parametrize(("forces_the_driver", "obstacle"), [(False, "None"), (True, "starts CUDA")])
def test_a_fork_server_knows_when_an_import_has_started_cudas_driver(tmp_path, forces_the_driver, obstacle):
    # As in torch/cuda/__init__.py: asking for a device spoils later forks, unless NVML is asked.
    (tmp_path / "torch.py").write_text(
        "import os, types\nspoiled = []\n"
        "def ask_the_driver(): os.register_at_fork(after_in_child=lambda: spoiled.append(1))\n"
        "def is_available(): os.getenv('PYTORCH_NVML_BASED_CUDA_CHECK') == '1' or ask_the_driver()\n"
        "cuda = types.SimpleNamespace(is_initialized=bool, _is_in_bad_fork=lambda: bool(spoiled))\n"
    )
    call = "ask_the_driver" if forces_the_driver else "is_available"
    (tmp_path / "library.py").write_text(f"import torch\ntorch.{call}()")
    source = "from ckptcheck_probe.forkserver.server import *; preload(['library']); print(obstacle())"
    assert run_unprobed(tmp_path, source).strip().endswith(obstacle)
