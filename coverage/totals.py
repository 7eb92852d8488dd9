"""Prints the figures of an lcov tracefile, and fails if one is below its threshold: `totals.py TRACEFILE`."""

import sys
from dataclasses import dataclass
from pathlib import Path

import tomllib

# By their keys in coverage/thresholds.
FIGURES = {
    "lines": "line coverage",
    "branches": "branch coverage",
    "judge_branches": "branch coverage of the judge",
    "probe_lines": "line coverage of the probe",
}


@dataclass
class Share:
    hit: int = 0
    of: int = 0

    @property
    def percent(self) -> float:
        return 100 * self.hit / self.of

    def meets(self, least: float) -> bool:
        return self.of > 0 and self.percent >= least

    def __str__(self) -> str:
        # Rounded down, so that a figure never seems to meet a threshold that it misses.
        return f"{1000 * self.hit // self.of / 10:.1f}% ({self.hit} of {self.of})" if self.of else "none"


def thresholds() -> dict[str, float]:
    return tomllib.loads(Path("coverage/thresholds").read_text())


def figures_for(source: str, kind: str) -> list[str]:
    if kind == "DA":
        return ["probe_lines" if source.endswith(".py") else "lines"]
    if kind == "BRDA":
        return ["branches", "judge_branches"] if "/harness/judge/" in source else ["branches"]
    return []


def totals(tracefile: Path) -> dict[str, Share]:
    shares, source = {key: Share() for key in FIGURES}, ""
    for line in tracefile.read_text(errors="replace").splitlines() if tracefile.exists() else []:
        kind, _, fields = line.partition(":")
        source = fields if kind == "SF" else source
        for key in figures_for(source, kind):
            shares[key].of += 1
            shares[key].hit += fields.split(",")[1 if kind == "DA" else -1] not in ("0", "-")
    return shares


def main(tracefile: str) -> int:
    least, shares = thresholds(), totals(Path(tracefile))
    missed = [key for key in FIGURES if not shares[key].meets(least[key])]
    for key, name in FIGURES.items():
        print(
            f"{name}: {shares[key]}, {'BELOW' if key in missed else 'meeting'} the threshold of {least[key]}%"
        )
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
