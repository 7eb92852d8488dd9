"""The probe and `check` on PyTorch, for ci/gpu: device.py CKPTCHECK cpu | cuda JOBS

It exits with 1 unless each verdict is the one that the script's flags call for.
"""

import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from noise import cases_of
from timing import ROOT

SCRIPT = ROOT / "fixtures/trainers/torch_device.py"
KEYS = 'checkpoint = "{out}/last.pt"\ntotal = 12\n'


class Question(NamedTuple):
    command: str
    flags: str
    lost: str | None = None


QUESTIONS = [
    Question("check", "--noisy"),
    Question("check", "--noisy --omit optimizer", "optimizer"),
    Question("run", ""),
    Question("run", "--omit rng", "rng"),
]


def checked(program: str, flags: str) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as scratch:
        script = [sys.executable, str(SCRIPT), "--total", "9", "--save-every", "3", *flags.split()]
        done = subprocess.run(
            [program, "check", "--json", "--", *script], cwd=scratch, stdout=subprocess.PIPE
        )
    answer = json.loads(done.stdout)
    cases: list[dict[str, Any]] = answer["cases"]
    if not cases:
        print(answer.get("error"))
    return cases


def is_answered_rightly(program: str, device: str, question: Question) -> bool:
    flags = f"--device {device} {question.flags}"
    if question.command == "check":
        cases = checked(program, flags)
    else:
        cases = cases_of(program, SCRIPT.name, flags, KEYS, "7", "--fast")
    outcomes = {(c["status"], c["findings"][0].get("component") if c["findings"] else None) for c in cases}
    backends = {backend for case in cases for backend in case["backends"]}
    is_right = outcomes == {("FAIL" if question.lost else "PASS", question.lost)} and backends == {device}
    lines = [f"{'right' if is_right else 'WRONG'}  {question.command} {flags}: {outcomes}, on {backends}"]
    lines += [f"  {case['noise']['summary']}" for case in cases[:1] if "noise" in case]
    lines += [f"  {each['message']}" for case in cases for each in case["findings"][:1] if not is_right]
    print("\n".join(lines), flush=True)
    return is_right


if __name__ == "__main__":
    ckptcheck, where, jobs = sys.argv[1:]
    with ThreadPoolExecutor(int(jobs)) as pool:
        answers = list(pool.map(lambda each: is_answered_rightly(ckptcheck, where, each), QUESTIONS))
    sys.exit(0 if all(answers) else 1)
