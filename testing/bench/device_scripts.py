"""`check` on the scripts of fixtures/trainers/gpu, for ci/gpu: device_scripts.py CKPTCHECK cpu | cuda JOBS

It exits with 1 unless each exact resume passes, and each lost state is named and verified.
"""

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from timing import ROOT

FOLDER = ROOT / "fixtures/trainers/gpu"
TRAINER = "--output_dir out --max_steps 9 --save_steps 3 --learning_rate 1e-3 --report_to none"


class Question(NamedTuple):
    command: str
    lost: str | None = None
    needs_cuda: bool = False


QUESTIONS = [
    Question("cnn.py"),
    Question("cnn.py --omit rng", "rng"),
    Question("cnn.py --omit scaler", "scaler"),
    Question("gpt.py"),
    Question("gpt.py --omit optimizer", "optimizer"),
    Question("gpt.py --omit tokens", "other"),
    Question("gpt.py --on-signal"),
    Question("gpt.py --compile default"),
    Question("gpt.py --compile reduce-overhead", needs_cuda=True),
    Question("graphed.py", needs_cuda=True),
    Question("graphed.py --omit optimizer", "optimizer", needs_cuda=True),
    Question("-m torch.distributed.run --standalone --nproc-per-node 1 sharded.py"),
    Question(f"finetune.py {TRAINER} --gradient_checkpointing"),
    Question(f"finetune.py {TRAINER} --bf16", needs_cuda=True),
    Question("lit.py"),
    Question("lit.py --dropout 0.1", "rng"),
]


def is_answered_rightly(program: str, device: str, question: Question) -> bool:
    words = [str(FOLDER / word) if word.endswith(".py") else word for word in question.command.split()]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    environment |= {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
    with tempfile.TemporaryDirectory() as scratch:
        command = [program, "check", "--json", "--budget", "400", "--", sys.executable, *words]
        done = subprocess.run(command, cwd=scratch, env=environment, stdout=subprocess.PIPE)
    answer = json.loads(done.stdout)
    outcome = answer["status"], [(each["component"], each["verified"]) for each in answer.get("causes", [])]
    backends = {backend for case in answer["cases"] for backend in case["backends"]}
    expected = ("FAIL", [(question.lost, True)]) if question.lost else ("PASS", [])
    is_right = outcome == expected and backends == {device}
    lines = [f"{'right' if is_right else 'WRONG'}  {question.command}: {outcome}, on {backends}"]
    if not is_right:
        messages = [each["message"] for case in answer["cases"] for each in case["findings"][:1]]
        lines += [f"  {message}" for message in messages or [answer.get("error")]]
    print("\n".join(lines), flush=True)
    return is_right


if __name__ == "__main__":
    ckptcheck, where, jobs = sys.argv[1:]
    asked = [each for each in QUESTIONS if where == "cuda" or not each.needs_cuda]
    with ThreadPoolExecutor(int(jobs)) as pool:
        answers = list(pool.map(partial(is_answered_rightly, ckptcheck, where), asked))
    sys.exit(0 if all(answers) else 1)
