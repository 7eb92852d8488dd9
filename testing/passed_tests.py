"""A pytest plugin that lets `ci/full --continue` go on where it was interrupted."""

import subprocess
from pathlib import Path

import pytest


class Ledger:
    """Each line of the file has a commit, a tab, and the name of a test or of a part that passed there."""

    def __init__(self, config: pytest.Config) -> None:
        self.file = Path(config.getoption("note_passes"))
        self.skips = config.getoption("skip_passed")
        self.is_a_worker = hasattr(config, "workerinput")
        self.awaits_teardown: set[str] = set()
        self.commit = subprocess.check_output(["git", "describe", "--always", "--dirty"], text=True).strip()

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        lines = self.file.read_text().splitlines() if self.skips else []
        commits = {name: commit for commit, _, name in (line.partition("\t") for line in lines)}
        for item in items:
            if item.nodeid in commits:
                item.add_marker(pytest.mark.skip(f"it passed at {commits[item.nodeid]}"))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" and report.passed:
            self.awaits_teardown.add(report.nodeid)
        # Some fixtures make their assertions there.
        is_over = report.when == "teardown" and report.passed and report.nodeid in self.awaits_teardown
        if is_over and not self.is_a_worker:
            with self.file.open("a") as file:
                print(self.commit, report.nodeid, sep="\t", file=file)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--note-passes", metavar="FILE", help="append each test that passes to this file")
    parser.addoption("--skip-passed", action="store_true", help="skip the tests that the file has")


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("note_passes"):
        config.pluginmanager.register(Ledger(config))
