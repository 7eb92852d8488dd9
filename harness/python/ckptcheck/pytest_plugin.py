"""Collects case files as pytest tests: docs/ci.md."""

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
KNOWN_FAILURE = re.compile(r'\(\d+ known failures?\) in |^ *"known_failure": ', re.MULTILINE)
# Either sign is enough, so that one typo does not hide a case.
CASE_SIGNS = re.compile(
    rb"^[ \t]*\[\[[ \t]*expect[ \t]*\]\]|^[ \t]*title[ \t]*=(?s:.*)^[ \t]*\[[ \t]*(runs\.|classify\b)",
    re.MULTILINE,
)


def pytest_addoption(parser: pytest.Parser) -> None:
    about = "the trainer file for case files; by default, the reference trainer's"
    parser.getgroup("ckptcheck").addoption("--ckptcheck-trainer", metavar="FILE", help=about)
    parser.addini("ckptcheck_trainer", about)
    parser.addini("ckptcheck_cases", "folders in which every TOML file is a case", type="paths")
    parser.addini("ckptcheck_args", "further flags of `ckptcheck run`", type="args")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "ckptcheck: a case from a ckptcheck case file")
    if config.getoption("ckptcheck_trainer") == "":
        raise pytest.UsageError("--ckptcheck-trainer: the value is empty")
    for folder in config.getini("ckptcheck_cases"):
        if not folder.is_dir():
            raise pytest.UsageError(f"ckptcheck_cases: {folder} is no folder")
        # As under `testpaths`, which need not list them again.
        roots = [(config.invocation_params.dir / each).resolve() for each in config.args]
        is_reached = any(folder.resolve().is_relative_to(root) for root in roots)
        if config.args_source == pytest.Config.ArgsSource.TESTPATHS and not is_reached:
            config.args.append(str(folder))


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
    if listed or parent.session.isinitpath(file_path) or CASE_SIGNS.search(text):
        collector: pytest.Collector = CaseFile.from_parent(parent, path=file_path)
        return collector
    return None


class CaseFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        done = run(self.config, self.path, "--list", "--json")
        try:
            listing = json.loads(done.stdout)
        except json.JSONDecodeError:
            raise self.CollectError(f"ckptcheck gave no list:\n{done.stdout}{done.stderr}") from None
        if "error" in listing:
            raise self.CollectError(listing["error"])
        for case in listing["cases"]:
            item = Case.from_parent(self, name=case["name"])
            item.add_marker("ckptcheck")
            yield item


class Case(pytest.Item):
    def runtest(self) -> None:
        done = run(self.config, self.path, "--test", self.name)
        if done.returncode == SKIP:
            verdict = next((line for line in done.stdout.splitlines() if line.startswith("SKIP")), "")
            if KNOWN_FAILURE.search(done.stdout):
                pytest.xfail(verdict)
            pytest.skip(verdict)
        if done.returncode != 0:
            pytest.fail(done.stdout + done.stderr, pytrace=False)
        self.add_report_section("call", "ckptcheck", done.stdout)

    def reportinfo(self) -> tuple[Any, int, str]:
        return self.path, 0, self.name
