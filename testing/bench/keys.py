"""How inspect, diff and classify scale from 10,000 to 100,000 keys: keys.py CKPTCHECK_BINARY.

Prints a Markdown table of whole-process times and peak memory, each the least of several runs.
"""

import argparse
import json
import os
import struct
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROWS, COLUMNS = 2, 4
LAYERS = ("attn.q_proj", "attn.k_proj", "attn.v_proj", "attn.o_proj", "mlp.up_proj")
RULES = r"""
[[transforms]]
source_prefix = "_orig_mod."
target_prefix = ""

[[transforms]]
source = '^model\.layers\.*\.mlp\.up_proj\.weight$'
target = '^model\.layers\.*\.mlp\.up_proj\.weight$'
operations = ["transpose", "transpose"]
"""

Tensors = Iterator[tuple[str, bytes]]


class Work(NamedTuple):
    title: str
    arguments: str  # with A, CHANGED and RENAMED for the checkpoints
    exit_code: int


WORK = (
    Work("`inspect`", "inspect A", 0),
    Work("`inspect --verify --json`", "inspect A --verify --json", 0),
    Work("`diff`, equal", "diff A COPY", 0),
    Work("`diff`, every value differs", "diff A CHANGED", 1),
    Work("`diff`, every key renamed", "diff A RENAMED", 1),
    Work("`classify`, equal", "classify A COPY", 0),
    Work("`classify`, renamed, no rules", "classify RENAMED A", 1),
    Work("`classify --values`, renamed, with rules", "classify RENAMED A --rules rules.toml --values", 0),
)


def tensors(count: int, prefix: str, shift: float) -> Tensors:
    for index in range(count):
        key = f"{prefix}model.layers.{index // len(LAYERS)}.{LAYERS[index % len(LAYERS)]}.weight"
        yield key, struct.pack(f"<{ROWS * COLUMNS}f", *(index + shift + i / 8 for i in range(ROWS * COLUMNS)))


def write_safetensors(path: Path, content: Tensors) -> None:
    header, data = {}, bytearray()
    for key, values in content:
        header[key] = {
            "dtype": "F32",
            "shape": [ROWS, COLUMNS],
            "data_offsets": [len(data), len(data) + len(values)],
        }
        data += values
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def write_torch(path: Path, content: Tensors) -> None:
    """Writes a state dict as torch.save does: protocol 2, with each global and common text spelt once."""

    def text(word: str) -> bytes:
        return b"X" + struct.pack("<I", len(word)) + word.encode()

    numbers: dict[bytes, bytes] = {}

    def once(spelling: bytes) -> bytes:
        if spelling in numbers:
            return b"h" + numbers[spelling]
        return spelling + b"q" + numbers.setdefault(spelling, bytes([len(numbers)]))

    ordered_dict = b"ccollections\nOrderedDict\n"
    pickle = bytearray(b"\x80\x02" + once(ordered_dict) + b")R(")
    with zipfile.ZipFile(path, "w") as archive:
        for index, (key, values) in enumerate(content):
            pickle += text(key) + once(b"ctorch._utils\n_rebuild_tensor_v2\n") + b"((" + once(text("storage"))
            pickle += once(b"ctorch\nFloatStorage\n") + text(str(index)) + once(text("cpu"))
            pickle += b"K%ctQK\0K%cK%c\x86K%cK\1\x86\x89" % (ROWS * COLUMNS, ROWS, COLUMNS, COLUMNS)
            pickle += once(ordered_dict) + b")RtR"
            archive.writestr(f"archive/data/{index}", values)
        archive.writestr("archive/data.pkl", bytes(pickle + b"u."))


def prepare(folder: Path, write: Callable[[Path, Tensors], None], count: int) -> None:
    folder.mkdir()
    (folder / "rules.toml").write_text(RULES)
    for name, prefix, shift in (
        ("A", "", 0.0),
        ("COPY", "", 0.0),
        ("CHANGED", "", 0.1),
        ("RENAMED", "_orig_mod.", 0.0),
    ):
        write(folder / name, tensors(count, prefix, shift))


def measure(program: Path, work: Work, folder: Path) -> tuple[float, float]:
    """Seconds and MiB."""
    start = time.perf_counter()
    with subprocess.Popen(
        [str(program), *work.arguments.split()], cwd=folder, stdout=subprocess.DEVNULL
    ) as child:
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode != work.exit_code:
        sys.exit(f"{work.arguments} ended with {child.returncode} instead of {work.exit_code}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    print("| work | format | 10,000 keys | 100,000 keys | time ratio | memory ratio |")
    print("|---|---|---|---|---|---|")
    for name, write in (("safetensors", write_safetensors), ("torch zip", write_torch)):
        with tempfile.TemporaryDirectory() as scratch:
            folders = [Path(scratch, "few"), Path(scratch, "many")]
            # A child's peak memory starts from its parent's, so this process must stay small.
            with ProcessPoolExecutor(2) as pool:
                list(pool.map(prepare, folders, [write] * 2, [10_000, 100_000]))
            for work in WORK:
                runs = [
                    [measure(arguments.program.resolve(), work, folder) for folder in folders]
                    for _ in range(arguments.runs)
                ]
                few, many = (
                    (min(s for s, _ in size), min(m for _, m in size)) for size in zip(*runs, strict=True)
                )
                cells = " | ".join(f"{seconds:.3f} s, {memory:.0f} MiB" for seconds, memory in (few, many))
                ratios = f"{many[0] / few[0]:.1f} | {many[1] / few[1]:.1f}"
                print(f"| {work.title} | {name} | {cells} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
