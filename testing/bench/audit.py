"""An audit of twenty checkpoints, against reading their files: audit.py CKPTCHECK_BINARY [MIB_OF_WEIGHTS]."""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

from timing import report, seconds_of

CHECKPOINTS, ROUNDS, LAYERS = 20, 5, 32


def write_run(folder: Path, mebibytes: int) -> None:
    """In a process of its own, since a child's peak memory starts at its parent's."""
    import torch
    from safetensors.torch import save_file

    width = round((mebibytes * 2**20 / 4 / LAYERS) ** 0.5)
    model = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(LAYERS)))
    optimizer = torch.optim.AdamW(model.parameters())
    for parameter in model.parameters():
        parameter.grad = torch.randn_like(parameter)
    for step in range(1, CHECKPOINTS + 1):
        optimizer.step()
        save = folder / f"step_{step}"
        save.mkdir()
        save_file(model.state_dict(), save / "model.safetensors")
        torch.save(optimizer.state_dict(), save / "optimizer.pt")
        torch.save(torch.get_rng_state(), save / "rng.pt")
    os.sync()


def read(file: Path) -> None:
    buffer = bytearray(256 << 10)
    with open(file, "rb", buffering=0) as stream:
        while stream.readinto(buffer):
            pass


def evict(files: list[Path]) -> None:
    for file in files:
        with open(file, "rb") as stream:
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def compare(program: str, folder: Path) -> None:
    files = sorted(each for each in folder.rglob("*") if each.is_file())
    threads = min(4, len(os.sched_getaffinity(0)))
    peaks, processor, read_times = [], [], []

    def audit() -> None:
        child = subprocess.Popen([program, "audit", folder], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        assert status == 0
        processor.append(usage.ru_utime + usage.ru_stime)
        peaks.append(usage.ru_maxrss / 1024)

    def read_all(workers: int) -> None:
        began = time.process_time()
        with ThreadPoolExecutor(workers) as pool:
            list(pool.map(read, files))
        read_times.append(time.process_time() - began)

    print(f"{CHECKPOINTS} checkpoints, {sum(file.stat().st_size for file in files) / 2**30:.1f} GiB")
    for place in ("the page cache", "the disk"):
        times: list[list[float]] = [[], [], []]
        read_all(threads)
        for _ in range(ROUNDS):
            for each, action in zip(
                times, (audit, lambda: read_all(1), lambda: read_all(threads)), strict=True
            ):
                evict(files if place == "the disk" else [])
                each.append(seconds_of(action))
        report(f"an audit from {place}, and a read by one thread", times[0], times[1])
        report(f"an audit from {place}, and a read by {threads} threads", times[0], times[2])
    report(
        "the processor time of an audit, and of a read, from the cache",
        processor[:ROUNDS],
        read_times[1 : 2 * ROUNDS : 2],
    )
    print(f"  peak memory: {max(peaks):.0f} MiB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        with ProcessPoolExecutor(1) as writer:
            writer.submit(write_run, Path(scratch), int(sys.argv[2]) if sys.argv[2:] else 64).result()
        compare(sys.argv[1], Path(scratch))
