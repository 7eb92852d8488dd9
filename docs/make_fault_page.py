"""Makes docs/faults.md from the catalogues. With --check, it only fails if the page is out of date."""

import argparse
import sys
from pathlib import Path

import tomllib

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs/faults.md"
REFERENCE = "reference_impl/faults/catalogue.toml"
CATALOGUES = {
    REFERENCE: "",
    "fixtures/trainers/faults/single.toml": " (PyTorch)",
    "fixtures/trainers/faults/late.toml": " (late)",
    "fixtures/trainers/faults/ranks.toml": " (ranks)",
}
SECTIONS = {
    "step": "Steps are repeated, skipped or misnumbered",
    "keys": "A load fails, or leaves tensors out",
    "weights": "The model is not the one that was saved",
    "buffers": "The parameters are right, and the outputs are not",
    "optimizer": "The first loss is right, and later ones are not",
    "schedule": "The learning rate is wrong",
    "rng": "The first loss is slightly off",
    "data": "Samples are repeated or skipped",
    "gradients": "Gradients are lost",
    "scaler": "The loss scale is wrong",
    "ema": "The averaged model is wrong",
    "other": "Wrappers, files and the best result",
}
OPENING = """\
# From a symptom to its cause

<!-- Made by ci/fault-page from the catalogues. Edit those. -->

Each row is a checkpoint bug, and a fault that we inject to show that a case [catches
it](add-a-case.md#measure-what-the-cases-catch). Find your symptom, or the `component` that a finding names,
and run the row's case on your own trainer: `ckptcheck run CASE --trainer FILE`. To see the failure itself,
run `ckptcheck run CASE --fault FAULT`. For a fault marked PyTorch, add
`--trainer fixtures/trainers/faults/single.toml`. For one marked late or ranks, use `late.toml` or
`ranks.toml` from that folder. A row with a report is a bug that this real project has had.

The reports were matched to the faults by a model, from excerpts of their threads. Some are the fix rather
than the complaint, some may be open, and none was reproduced in its own project.
"""


def require_case(catalogue: str, name: str, case: str) -> None:
    path = ROOT / f"cases/{case}.toml"
    if not path.exists():
        sys.exit(f"{catalogue}: faults.{name}: there is no case {case}")
    catches = [item.split("@")[0] for item in tomllib.loads(path.read_text()).get("catches", [])]
    if catalogue == REFERENCE and name not in catches:
        sys.exit(f"{catalogue}: faults.{name}: cases/{case}.toml does not list it under `catches`")


def row(catalogue: str, name: str, fault: dict[str, str]) -> str:
    for key in ("component", "symptom", "cause", "fix", "case"):
        if not fault.get(key):
            sys.exit(f"{catalogue}: faults.{name}: give its `{key}`")
    require_case(catalogue, name, fault["case"])
    *_, project, _, number = fault.get("report", "//").split("/")
    cells = [
        fault["symptom"],
        fault["cause"],
        fault["fix"],
        f"[{fault['case']}](../cases/{fault['case']}.toml)",
        f"`{name}`{CATALOGUES[catalogue]}",
        f"[{project} {number}]({fault['report']})" if project else "",
    ]
    return "| " + " | ".join(cell.replace("|", "\\|").replace("\n", " ") for cell in cells) + " |\n"


def page() -> str:
    rows = dict.fromkeys(SECTIONS, "")
    for catalogue in CATALOGUES:
        for name, fault in tomllib.loads((ROOT / catalogue).read_text())["faults"].items():
            text = row(catalogue, name, fault)
            rows[fault["component"]] += text
    heading = "| symptom | likely cause | fix | case | fault | report |\n|---|---|---|---|---|---|\n"
    return OPENING + "".join(f"\n## {SECTIONS[part]}: `{part}`\n\n{heading}{rows[part]}" for part in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    if not parser.parse_args().check:
        PAGE.write_text(page())
    elif not PAGE.exists() or PAGE.read_text() != page():
        sys.exit("docs/faults.md does not match the catalogues; run ci/fault-page")


if __name__ == "__main__":
    main()
