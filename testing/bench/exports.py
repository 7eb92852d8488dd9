"""diff --adapter on a large model, against merging it with PEFT: exports.py CKPTCHECK."""

import os
import shutil
import subprocess
import sys
import tempfile

from timing import report, seconds_of

ROUNDS = 3


def write_model() -> None:
    """Times PEFT's merge too. It has a process of its own, since a child inherits the peak memory."""
    import torch
    from peft import LoraConfig, PeftModel, get_peft_model
    from transformers import AutoModelForCausalLM, LlamaConfig, logging

    logging.disable_progress_bar()
    config = LlamaConfig(hidden_size=2048, intermediate_size=5632, num_hidden_layers=8)
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.to_empty(device="cpu")
    values = torch.randn(max(each.numel() for each in model.parameters())).mul_(0.02).bfloat16()
    for each in model.parameters():
        each.data.copy_(values[: each.numel()].view_as(each))
    model.save_pretrained("base")
    lora = LoraConfig(r=16, lora_alpha=4, target_modules="all-linear", init_lora_weights=False)
    get_peft_model(model, lora).save_pretrained("adapter")

    def merge() -> None:
        shutil.rmtree("merged", ignore_errors=True)
        base = AutoModelForCausalLM.from_pretrained("base")
        PeftModel.from_pretrained(base, "adapter").merge_and_unload().save_pretrained("merged")

    print(*(seconds_of(merge) for _ in range(ROUNDS)))


def measure(what: str, words: str, exit_code: int, merging: list[float]) -> None:
    peaks = []

    def run() -> None:
        command = [sys.argv[1], "diff", *words.split()]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
            _, status, usage = os.wait4(child.pid, 0)
        if os.waitstatus_to_exitcode(status) != exit_code:
            sys.exit(f"diff {words} did not end with {exit_code}")
        peaks.append((usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime))

    report(f"{what}, and PEFT's merge", [seconds_of(run) for _ in range(ROUNDS)], merging)
    print(f"  peak memory {max(peaks)[0]:.0f} MiB, CPU time {min(cpu for _, cpu in peaks):.2f} s")


if __name__ == "__main__":
    if sys.argv[1] == "--write":
        write_model()
        sys.exit()
    with tempfile.TemporaryDirectory() as scratch:
        script = os.path.abspath(__file__)
        os.chdir(scratch)
        times = list(map(float, subprocess.check_output([sys.executable, script, "--write"]).split()))
        measure("a right merge", "base merged --adapter adapter", 0, times)
        measure("a model that was never merged", "base base --adapter adapter", 1, times)
