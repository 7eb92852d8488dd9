"""Puts the files that the cases beside it need into a folder: prepare.py FOLDER.

Exits with 77 if the model cannot be downloaded.
"""

import sys
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = Path(__file__).resolve().parents[2] / "LICENSE"
LENGTH = 64


def answers(folder: Path, tokens: torch.Tensor) -> dict[str, torch.Tensor]:
    """The logits on one batch, and the losses of three AdamW steps on it."""
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    batch = tokens[: 2 * (LENGTH + 1)].view(2, -1)
    found = {"inputs": batch[:, :-1].contiguous(), "targets": batch[:, 1:].contiguous()}
    losses = []
    for _ in range(3):
        logits = model(found["inputs"]).logits
        found.setdefault("logits", logits.detach())
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), found["targets"].flatten())
        losses.append(loss.detach())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return found | {"losses": torch.stack(losses)}


if __name__ == "__main__":
    out = Path(sys.argv[1])
    try:
        (out / "model").symlink_to(snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"]))
    except OSError as error:
        print(f"{MODEL} cannot be downloaded: {error}", file=sys.stderr)
        sys.exit(77)
    text = " ".join(TEXT.read_text().split())
    ids = torch.tensor(AutoTokenizer.from_pretrained(out / "model")(text).input_ids)
    save_file({"tokens": ids}, out / "tokens.safetensors")
    save_file(answers(out / "model", ids), out / "expected.safetensors")
