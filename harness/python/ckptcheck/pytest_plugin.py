"""Collects case files as pytest tests: docs/install.md."""

from __future__ import annotations

import json
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from . import program

SKIP = 77
CASE_TABLE = re.compile(rb"^[ \t]*\[+[ \t]*(expect|runs|classify)\b", re.MULTILINE)


def pytest_addoption(parser: pytest.Parser) -> None:
    about = "the trainer file for case files; by default, the reference trainer's"
    parser.getgroup("ckptcheck").addoption("--ckptcheck-trainer", metavar="FILE", help=about)
    parser.addini("ckptcheck_trainer", about)
    parser.addini("ckptcheck_cases", "folders in which every TOML file is a case", type="paths")
    parser.addini("ckptcheck_args", "further flags of `ckptcheck run`", type="args")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "ckptcheck: a case from a ckptcheck case file")


def trainer_file(config: pytest.Config) -> Path | None:
    if given := config.getoption("ckptcheck_trainer"):
        return (config.invocation_params.dir / str(given)).resolve()
    stated = str(config.getini("ckptcheck_trainer"))
    return (
        ((config.inipath.parent if config.inipath else config.rootpath) / stated).resolve()
        if stated
        else None
    )


def pytest_report_collectionfinish(config: pytest.Config, items: list[pytest.Item]) -> list[str]:
    has_cases = any(isinstance(item, Case) for item in items)
    return [f"ckptcheck trainer: {trainer_file(config) or 'the reference'}"] if has_cases else []


def run(config: pytest.Config, file: Path, *flags: str) -> subprocess.CompletedProcess[str]:
    trainer = trainer_file(config)
    command = [str(program()), "run", str(file), *flags, *config.getini("ckptcheck_args")]
    command += ["--trainer", str(trainer)] if trainer else []
    return subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", check=False)


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    name, config = file_path.name, parent.config
    if not name.endswith(".toml") or name.startswith(".") or name.split(".")[-2] == "rules":
        return None
    listed = any(
        folder.resolve() in file_path.resolve().parents for folder in config.getini("ckptcheck_cases")
    )
    if file_path.resolve() == trainer_file(config):
        return None
    # Without its zero bytes, UTF-16 is close enough.
    text = file_path.read_bytes().replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")
    if listed or parent.session.isinitpath(file_path) or CASE_TABLE.search(text):
        collector: pytest.Collector = CaseFile.from_parent(parent, path=file_path)
        return collector
    return None


class CaseFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        listing = json.loads(run(self.config, self.path, "--list", "--json").stdout)
        if not listing["cases"]:
            raise self.CollectError(listing.get("error", "there is no case in it"))
        for case in listing["cases"]:
            item = Case.from_parent(self, name=case["name"])
            item.add_marker("ckptcheck")
            yield item


class Case(pytest.Item):
    def runtest(self) -> None:
        done = run(self.config, self.path, "--only", self.name)
        verdict = done.stdout.partition("\n")[0]
        if done.returncode == SKIP:
            pytest.skip(verdict)
        if done.returncode != 0:
            pytest.fail(done.stdout + done.stderr, pytrace=False)
        if verdict.startswith("SKIP"):  # in a run that passes, only a known failure is
            pytest.xfail(verdict)
        self.add_report_section("call", "ckptcheck", done.stdout)

    def reportinfo(self) -> tuple[Any, int, str]:
        return self.path, 0, self.name
