"""The CPU time of a cold release build, without ccache: build.py [--jobs N] [--folder FOLDER]."""

import argparse
import os
import resource
import subprocess
import tempfile
from pathlib import Path

from timing import ROOT

GOAL_MINUTES = 6


def cpu_minutes(*command: object) -> float:
    """User and system time of a command and of everything that it starts."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    environment = os.environ | {"CCACHE_DISABLE": "1"}
    done = subprocess.run(
        list(map(str, command)), cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True
    )
    if done.returncode != 0:
        raise SystemExit(done.stdout)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) / 60


def measure(folder: Path, jobs: int) -> None:
    total = cpu_minutes("cmake", "--preset", "release", "-B", folder)
    for title, target in (("the programs", "programs"), ("with the tests", "all")):
        total += cpu_minutes("cmake", "--build", folder, "--parallel", jobs, "--target", target)
        print(f"{title:<16}{total:5.1f} CPU minutes", flush=True)
    print(f"{'goal':<16}{GOAL_MINUTES:5.1f} CPU minutes")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--folder", type=Path, help="a new folder to build in, which is kept")
    arguments = parser.parse_args()
    if arguments.folder is None:
        with tempfile.TemporaryDirectory() as scratch:
            measure(Path(scratch), arguments.jobs)
    elif arguments.folder.exists():
        parser.error(f"{arguments.folder} exists, so the build would not be cold; name a new folder")
    else:
        measure(arguments.folder.resolve(), arguments.jobs)


if __name__ == "__main__":
    main()
