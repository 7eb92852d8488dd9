"""What the benchmarks share: clocks, Google Benchmark's results, and the line that states a ratio."""

import json
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]


def seconds_of(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def timed(command: list[object], check: bool = True) -> float:
    return seconds_of(lambda: subprocess.run(list(map(str, command)), check=check, capture_output=True))


def google_benchmark(command: list[object], prefix: str = "") -> list[dict[str, Any]]:
    """Each repetition of the benchmarks whose names start so. Times are in milliseconds."""
    words = [*map(str, command), "--benchmark_format=json", f"--benchmark_filter=^{prefix}"]
    runs = json.loads(subprocess.run(words, check=True, stdout=subprocess.PIPE).stdout)["benchmarks"]
    return [run for run in runs if run["run_type"] == "iteration"]


def report(what: str, ours: list[float], peer: list[float]) -> None:
    a, b = statistics.median(ours), statistics.median(peer)
    spread = f"{min(ours):.3g} to {max(ours):.3g}, and {min(peer):.3g} to {max(peer):.3g}"
    print(f"{what:<62}{a:9.3g} s against {b:8.3g} s: {a / b:.2f}  ({spread})", flush=True)
