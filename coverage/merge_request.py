"""The last step of ci/merge-request: `merge_request.py BASE BASE_TRACEFILE FOLDER`, at the root."""

import json
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from totals import FIGURES, Share, thresholds, totals

MEASURED = Path("build-coverage")
TOOLS = Path(sys.executable).parent
MOST_ITEMS = 40
MOST_RANGES = 30


def code(text: str) -> str:
    """Stays text in Markdown, and mentions nobody."""
    shown = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    return "<code>" + re.sub(r"[&<>\\`*_\[\]|~$:{}]", lambda found: f"&#{ord(found[0])};", shown) + "</code>"


def convert(base: str, out: Path) -> dict[str, Any]:
    """Writes the tracefile with relative paths, and Cobertura XML. Returns diff-cover's figures by file."""
    tracefile = (MEASURED / "coverage.info").read_bytes()
    (out / "lcov.info").write_bytes(tracefile.replace(b"SF:%s/" % bytes(Path.cwd()), b"SF:"))
    subprocess.run([TOOLS / "lcov_cobertura", out / "lcov.info", "-o", out / "cobertura.xml"], check=True)
    flags = [
        "--compare-branch",
        base,
        "--include-untracked",
        "--quiet",
        "--format",
        f"json:{MEASURED}/changed.json",
    ]
    subprocess.run([TOOLS / "diff-cover", out / "cobertura.xml", *flags], check=True)
    files: dict[str, Any] = json.loads((MEASURED / "changed.json").read_text())["src_stats"]
    return files


def ranges(lines: list[int]) -> str:
    known = set(lines)
    firsts = [line for line in sorted(known) if line - 1 not in known]
    lasts = [line for line in sorted(known) if line + 1 not in known]
    parts = [str(first) if first == lasts[i] else f"{first}-{lasts[i]}" for i, first in enumerate(firsts)]
    return ", ".join(parts[:MOST_RANGES]) + (", ..." if len(parts) > MOST_RANGES else "")


def section(heading: str, items: list[str]) -> str:
    more = [f"and {len(items) - MOST_ITEMS} more"] if len(items) > MOST_ITEMS else []
    return (
        f"\n### {heading}\n\n" + "".join(f"- {item}\n" for item in items[:MOST_ITEMS] + more) if items else ""
    )


def read_report(folder: Path) -> dict[str, Any]:
    file = folder / "report.json"
    report: dict[str, Any] = (
        json.loads(file.read_text()) if file.exists() else {"status": "ERROR", "cases": []}
    )
    return report


def troubles(report: dict[str, Any]) -> list[str]:
    bad = [case for case in report["cases"] if case["status"] not in ("PASS", "SKIP")]
    lines = [f"{c['status']} {code(c['name'])}: {code(c['findings'][0]['message'][:200])}" for c in bad]
    return [code(report["error"][:200]), *lines] if "error" in report else lines


class Comment:
    def __init__(self) -> None:
        self.least = thresholds()
        self.rows: list[str] = []
        self.sections = ""
        self.passes = True

    def add(self, what: str, figure: object, holds: bool, change: str = "", least: str = "") -> None:
        self.passes = self.passes and holds
        self.rows.append(f"| {what} | {figure} | {change} | {least} | {'ok' if holds else '**FAIL**'} |\n")

    def add_share(
        self, what: str, key: str, share: Share, change: str = "", may_be_none: bool = False
    ) -> None:
        holds = share.meets(self.least[key]) or (may_be_none and not share.of)
        self.add(what, share, holds, change, f"{self.least[key]}%")

    def add_cases(self, report: dict[str, Any]) -> None:
        counts = Counter(case["status"] for case in report["cases"])
        parts = [f"{counts['PASS']} passed", f"{counts['FAIL']} failed", f"{counts['SKIP']} skipped"]
        parts += [f"{counts[status]} {status}" for status in ("ERROR", "INCONCLUSIVE") if counts[status]]
        self.add("cases", ", ".join(parts) if counts else "did not run", report["status"] == "PASS")
        self.sections += section("Cases that do not pass", troubles(report))

    def add_faults(self, report: dict[str, Any]) -> None:
        tried = {case["fault"] for case in report["cases"] if "fault" in case}
        caught = {case["fault"] for case in report["cases"] if "caught_by" in case}
        self.add_share("faults caught", "faults_caught", Share(len(caught), len(tried)))
        self.sections += section("Faults that escape", [code(name) for name in sorted(tried - caught)])
        # One case may miss a fault that it names, or not run, while another catches it.
        if report["status"] != "PASS":
            self.add("cases under their faults", "did not pass", holds=False)
            self.sections += section("Cases that do not catch their faults", troubles(report))

    def add_coverage(self, base: str, base_tracefile: Path, out: Path) -> None:
        passed = (MEASURED / "tests-passed").exists()
        self.add("tests under coverage", "passed" if passed else "did not pass", passed)
        now, before = totals(MEASURED / "coverage.info"), totals(base_tracefile)
        for key, what in FIGURES.items():
            known = now[key].of and before[key].of
            change = f"{now[key].percent - before[key].percent:+.2f}" if known else "not measured"
            self.add_share(what, key, now[key], change)
        if not now["lines"].of:
            return
        files = convert(base, out)
        covered = sum(len(file["covered_lines"]) for file in files.values())
        missed = {name: file["violation_lines"] for name, file in files.items() if file["violation_lines"]}
        changed = Share(covered, covered + sum(map(len, missed.values())))
        self.add_share("changed lines covered", "changed_lines", changed, may_be_none=True)
        lines = [f"{code(name)}: {ranges(missed[name])}" for name in sorted(missed)]
        self.sections += section("Changed lines that no test runs", lines)

    def text(self, base: str) -> str:
        heading = f"## ckptcheck: {'PASS' if self.passes else 'FAIL'}\n\n"
        heading += f"| | this change | points since {base[:10]} | threshold | |\n|---|---|--:|--:|---|\n"
        return heading + "".join(self.rows) + self.sections


def main(base: str, base_tracefile: str, folder: str) -> int:
    out, comment = Path(folder), Comment()
    comment.add_cases(read_report(out / "cases"))
    comment.add_coverage(base, Path(base_tracefile), out)
    comment.add_faults(read_report(out / "faults"))
    (out / "comment.md").write_text(comment.text(base), encoding="utf-8")
    print(comment.text(base), end="")
    return 0 if comment.passes else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
