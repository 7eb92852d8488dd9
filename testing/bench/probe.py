"""What the probe costs, and what `--fast` saves: probe.py CKPTCHECK probe | crash."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from timing import ROOT, report, timed

ROUNDS = 3

# 5.0M parameters, at a batch of 4 x 128.
LLAMA = """
import sys, time, torch
from transformers import LlamaConfig, LlamaForCausalLM
torch.manual_seed(0)
model = LlamaForCausalLM(LlamaConfig(vocab_size=4096, hidden_size=256, intermediate_size=688,
                                     num_hidden_layers=4, num_attention_heads=8, num_key_value_heads=4))
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
began = time.perf_counter()
for step in range(60):
    batch = torch.randint(4096, (4, 128))
    model(input_ids=batch, labels=batch).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, sys.argv[1] + "/last.pt")
open(sys.argv[2], "w").write(str(time.perf_counter() - began))
"""


def overhead(program: str, folder: Path) -> None:
    (folder / "llama.py").write_text(LLAMA)
    (folder / "one.toml").write_text("[runs.a]\n[[expect]]\nin = 'a.checkpoint'\nhas_keys = 'model/*'")
    command = json.dumps(f"{sys.executable} llama.py {{out}} seconds")
    whole: dict[str, list[float]] = {"true": [], "false": []}
    loop: dict[str, list[float]] = {"true": [], "false": []}
    for probe in ["true", "false"] * ROUNDS:
        file = folder / "llama.toml"
        file.write_text(
            f"train = {command}\nresume = {command}\ncheckpoint = '{{out}}/last.pt'\n"
            f"total = 60\nprobe = {probe}\nwritable = '.'"
        )
        whole[probe].append(timed([program, "run", folder / "one.toml", "--trainer", file]))
        loop[probe].append(float((folder / "seconds").read_text()))
    report("60 steps of 5.0M parameters, with and without the probe", whole["true"], whole["false"])
    report("  its loop and save alone", loop["true"], loop["false"])


def forking(program: str, folder: Path) -> None:
    script = ROOT / "fixtures/trainers/hf_trainer.py"
    timed([program, "init", script, "--output", folder / "hf.toml"])
    ours, cold = [], []
    for each in range(ROUNDS):
        cold.append(timed([sys.executable, script, "--out", folder / f"cold{each}", "--total", 12]))
        ours.append(
            timed(
                [program, "run", "restart/cuts", "--trainer", folder / "hf.toml", "--cuts", "all", "--fast"]
            )
        )
    report("all 11 cuts of hf_trainer.py with --fast, and one cold run", ours, cold)


def kill_sweep(program: str, folder: Path) -> None:
    """Against a real SIGKILL before each operation, and a resume from the newest folder."""
    script = ROOT / "fixtures/trainers/hf_trainer.py"
    file, out = folder / "crash.toml", folder / "out"
    train: list[object] = [sys.executable, script, "--out", out, "--total", 12]
    timed([program, "init", script, "--output", file])
    file.write_text(file.read_text().replace("# metrics =", "metrics ="))
    sweep = timed(
        [program, "run", "crash/kill", "--trainer", file, "--fast", "--report", folder], check=False
    )
    found = json.loads((folder / "report.json").read_text())["cases"][0]["crash"]
    timed([*train, "--stop", 9])
    out.rename(folder / "before")
    cold = 0.0
    for point in range(1, len(found["operations"]) + 1):
        shutil.copytree(folder / "before", out)
        killer: list[object] = [
            f"{program}-supervisor",
            "--record",
            folder / "run/recording",
            out,
            "metrics.jsonl",
            "kill",
            point,
        ]
        cold += timed([*killer, "--", *train, "--stop", 10, "--resume", out / "checkpoint-9"], check=False)
        newest = max(out.glob("checkpoint-*"), key=lambda path: int(path.name.split("-")[1]))
        cold += timed([*train, "--resume", newest], check=False)
        shutil.rmtree(out)
    report(
        f"{found['tried']} states with --fast, and {len(found['operations'])} cold kills and resumes",
        [sweep],
        [cold],
    )


if __name__ == "__main__":
    parts = {"probe": [overhead, forking], "crash": [kill_sweep]}
    with tempfile.TemporaryDirectory() as scratch:
        for measure in parts[sys.argv[2]]:
            measure(sys.argv[1], Path(scratch))
