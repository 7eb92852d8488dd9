"""diff --consolidate on two ZeRO checkpoints of 1 GiB, against DeepSpeed loading them: zero.py CKPTCHECK."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from timing import report, seconds_of

ROUNDS = 3
RANKS = 2
LAYERS = {2: 74, 3: 86}  # by stage: a parameter takes 14 bytes, or 12 without its working copy


def write_and_load(rank: int, stage: int) -> None:
    import deepspeed
    import torch
    from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint

    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(RANKS))
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # gloo needs no compiler
    torch.distributed.init_process_group(
        "gloo", Path("store").resolve().as_uri(), rank=rank, world_size=RANKS
    )
    model = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(LAYERS[stage])))
    config = {
        "train_batch_size": RANKS,
        "bf16": {"enabled": True},
        "zero_optimization": {"stage": stage, "reduce_bucket_size": 2**22},
    }
    optimizer = torch.optim.AdamW(model.parameters())
    engine = deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]
    engine.backward(engine(torch.randn(1, 1024).bfloat16()).sum())
    engine.step()
    engine.save_checkpoint("a")
    if rank == 0:
        shutil.copytree("a", "b")
    torch.distributed.barrier()

    def load() -> None:
        engine.load_checkpoint("a")
        engine.load_checkpoint("b")
        torch.distributed.barrier()

    def convert() -> None:
        get_fp32_state_dict_from_zero_checkpoint("a")
        get_fp32_state_dict_from_zero_checkpoint("b")

    times = {"load_checkpoint": [seconds_of(load) for _ in range(ROUNDS)]}
    if rank == 0:
        times["zero_to_fp32, weights only"] = [seconds_of(convert) for _ in range(ROUNDS)]
        Path("times.json").write_text(json.dumps(times))
    torch.distributed.barrier()


def measure(stage: int) -> None:
    peaks = []

    def run(*flags: str) -> None:
        command = [sys.argv[1], "diff", "a", "b", "--consolidate", *flags]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
            _, status, usage = os.wait4(child.pid, 0)
        if status != 0:
            sys.exit("diff did not find the two copies equal")
        peaks.append(usage.ru_maxrss / 1024)

    for (peer, times), flags in zip(
        json.loads(Path("times.json").read_text()).items(), [[], ["--subtree", "module"]]
    ):
        report(f"stage {stage}, and {peer}", [seconds_of(partial(run, *flags)) for _ in range(ROUNDS)], times)
    size = sum(each.stat().st_size for each in Path("a").rglob("*.pt"))
    print(f"  {size / 2**30:.2f} GiB each, peak memory {max(peaks):.0f} MiB")


if __name__ == "__main__":
    # DeepSpeed has a process of its own, since a child inherits the peak memory.
    if sys.argv[1] == "--write":
        from torch.multiprocessing import start_processes

        start_processes(write_and_load, (int(sys.argv[2]),), nprocs=RANKS, start_method="fork")
        sys.exit()
    script = os.path.abspath(__file__)
    for each_stage in LAYERS:
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            writer = subprocess.run(
                [sys.executable, script, "--write", str(each_stage)],
                env=os.environ | {"DS_ACCELERATOR": "cpu"},
                capture_output=True,
                text=True,
                check=False,
            )
            if writer.returncode != 0:
                sys.exit(writer.stderr)
            measure(each_stage)
