"""The scripts that the pipelines call: docs/ci.md."""

import http.server
import json
import os
import re
import shutil
import subprocess
import sys
import threading
import xml.etree.ElementTree as ET
import zipfile

import pytest
from conftest import PROGRAM, ROOT

pytestmark = pytest.mark.outside

PROJECT = """cmake_minimum_required(VERSION 3.25)
project(scratch CXX)
enable_testing()
add_subdirectory(harness/judge)
"""
PROBE = """import os
if "ENDS" in os.environ:
    os.kill(os.getpid(), 9)
    print("never")
"""
BASE = """int twice(int x) {
  return 2 * x;
}
int main(int count, char**) {
  int sum = twice(count) - 2;
  return sum;
}
"""
COVERED = BASE.replace("  return sum;", "  sum += count;\n  sum -= 1;\n  return sum;")
UNCOVERED = BASE.replace(
    "  return sum;", "  if (count > 5) {\n    sum += 1;\n    sum *= 3;\n  }\n  return sum;"
)


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def call(*command, cwd=ROOT, **variables):
    foreign = ("GITHUB_", "GH_", "GITLAB_", "CI_")
    own = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    done = subprocess.run(command, cwd=cwd, env=own | variables, capture_output=True, text=True)
    print(done.stdout, done.stderr)
    return done


class Repository:
    """Our scripts around a tiny program, with two of our cases."""

    def __init__(self, folder):
        self.root, self.cache = folder / "a repository", str(folder / "cache")
        for name in ("ci", "coverage"):
            shutil.copytree(ROOT / name, self.root / name)
        for name in ("CMakePresets.json", ".gitignore"):
            shutil.copy(ROOT / name, self.root)
        probed = f"ENDS=1 PYTHONPATH=$1/share/ckptcheck/python '{sys.executable}' -c pass"
        script(self.root / "ci/frameworks", f"! {probed}")
        self.write("harness/python/sitecustomize.py", PROBE)
        self.write("reference_impl/empty.txt", "")
        script(self.root / "ci/tools", f"echo '{call('ci/tools').stdout.strip()}'")
        self.run_cases("restart/compiled_again")
        self.write("CMakeLists.txt", PROJECT)
        self.write("harness/judge/CMakeLists.txt", "add_executable(a a.cpp)\nadd_test(NAME a COMMAND a)\n")
        self.write(
            "coverage/thresholds",
            "lines = 50\nbranches = 0\njudge_branches = 0\nprobe_lines = 75\n"
            "changed_lines = 80\nfaults_caught = 100\n",
        )
        self.git("init", "--initial-branch", "main")
        self.commit(BASE + "int sign(int x) { return x < 0 ? twice(x) : 1; }\nint used = sign(1);\n")
        self.git("switch", "--create", "change")

    def run_cases(self, words):
        script(self.root / "ci/cases", f"exec '{PROGRAM}' run {words} --work build-work \"$@\"")

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def git(self, *words):
        assert (
            call(
                "git", "-c", "user.name=a", "-c", "user.email=a@example.com", *words, cwd=self.root
            ).returncode
            == 0
        )

    def commit(self, source):
        old = self.root / "harness/judge/a.cpp"
        tail = old.read_text().split("  return sum;\n}\n")[1] if old.exists() else ""
        self.write("harness/judge/a.cpp", source + tail)
        self.git("add", "--all")
        self.git("commit", "--message", "Change")

    def comment(self, base="main"):
        done = call("ci/merge-request", base, cwd=self.root, XDG_CACHE_HOME=self.cache)
        self.text, self.log = done.stdout, done.stderr
        cells = [[cell.strip() for cell in line.split("|")[1:-1]] for line in self.text.splitlines()]
        self.rows = {row[0]: row[1:] for row in cells if row}
        return done.returncode


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path)


def test_a_covered_change_passes_and_an_uncovered_one_lists_its_lines(repository):
    out = repository.root / "build-merge-request"
    repository.commit(COVERED)
    assert repository.comment() == 0
    assert (out / "comment.md").read_text() == repository.text
    assert repository.rows["cases"][0] == "1 passed, 0 failed, 0 skipped"
    assert repository.rows["line coverage"] == ["100.0% (10 of 10)", "+0.00", "50%", "ok"]
    assert repository.rows["changed lines covered"][0] == "100.0% (2 of 2)"
    assert repository.rows["branch coverage"][0] == "50.0% (1 of 2)"
    assert repository.rows["line coverage of the probe"] == ["75.0% (3 of 4)", "+0.00", "75%", "ok"]
    assert re.fullmatch(r"100.0% \((\d+) of \1\)", repository.rows["faults caught"][0])

    repository.write("harness/python/sitecustomize.py", PROBE + "    print('nor this')\n")
    repository.commit(UNCOVERED)
    assert repository.comment() == 1
    assert "measuring the base" not in repository.log
    assert repository.rows["line coverage"] == ["75.0% (9 of 12)", "-25.00", "50%", "ok"]
    assert repository.rows["branch coverage of the judge"][:2] == ["50.0% (2 of 4)", "+0.00"]
    assert repository.rows["line coverage of the probe"] == ["60.0% (3 of 5)", "-15.00", "75%", "**FAIL**"]
    assert repository.rows["changed lines covered"] == ["20.0% (1 of 5)", "", "80%", "**FAIL**"]
    assert "- <code>harness/judge/a.cpp</code>: 7-9\n" in repository.text
    assert "- <code>harness/python/sitecustomize.py</code>: 5\n" in repository.text
    assert "\nSF:harness/judge/a.cpp\n" in "\n" + (out / "lcov.info").read_text()
    lines = ET.parse(out / "cobertura.xml").findall(
        ".//class[@filename='harness/judge/a.cpp']/lines/line[@hits='0']"
    )
    assert [line.get("number") for line in lines] == ["7", "8", "9"]


@pytest.mark.full
def test_a_merge_commit_is_measured_against_the_main_that_was_recorded(repository):
    repository.commit(COVERED)
    repository.git("switch", "main")
    repository.write("harness/judge/b.cpp", "int idle(int x) {\n  return x + 1;\n}\n")
    repository.write(
        "harness/judge/CMakeLists.txt", "add_executable(a a.cpp b.cpp)\nadd_test(NAME a COMMAND a)\n"
    )
    assert repository.comment("--record") == 2
    repository.commit(BASE)
    assert repository.comment("--record") == 0
    repository.git("merge", "--no-ff", "change")
    [base] = re.findall(r"run: ci/merge-request (?!--)(.*)", (ROOT / ".github/workflows/ci.yml").read_text())
    assert repository.comment(base) == 0
    assert "measuring the base" not in repository.log
    assert repository.rows["changed lines covered"][0] == "100.0% (2 of 2)"
    assert repository.rows["line coverage"][1] == "+4.20"


def test_a_failing_case_an_escaped_fault_a_failing_test_and_a_broken_build_each_fail(repository):
    case = (ROOT / "cases/restart/compiled_again.toml").read_text()
    repository.write(
        "escapes.toml", re.sub(r"(?s)catches = \[.*?\]", "catches = ['rotate-before-save']", case)
    )
    repository.write(
        "fails.toml", "title = 'a'\n[runs.a]\nstop = 1\n[runs.b]\nstop = 2\n[[expect]]\nrun = 'b'\nbad = 1"
    )
    repository.run_cases("escapes.toml fails.toml")
    repository.commit(BASE.replace("- 2", "- 1"))
    assert repository.comment() == 1
    for row in ("cases", "faults caught", "tests under coverage"):
        assert repository.rows[row][-1] == "**FAIL**", row
    assert "- <code>rotate-before-save</code>" in repository.text
    repository.commit(BASE.replace("- 2", "-"))
    assert repository.comment() == 1
    assert repository.rows["line coverage"] == ["none", "not measured", "50%", "**FAIL**"]
    assert repository.comment("no-such-branch") == 2
    assert "no-such-branch is no revision" in repository.log


def test_a_case_that_misses_its_fault_fails_although_another_catches_it(repository):
    case = (ROOT / "cases/restart/compiled_again.toml").read_text()
    repository.write("catches.toml", re.sub(r"(?s)catches = \[.*?\]", "catches = ['rng-not-restored']", case))
    blind = "[runs.a]\n[runs.b]\n[[expect]]\nrun = 'b'\ncontinues = 'a'\n"
    repository.write("blind.toml", f"title = 'a'\ncatches = ['rng-not-restored']\n{blind}")
    repository.run_cases("catches.toml blind.toml")
    repository.commit(COVERED)
    assert repository.comment() == 1
    assert repository.rows["faults caught"][-1] == "ok"
    assert "/blind" in repository.text.partition("Cases that do not catch their faults")[2]


@pytest.mark.parametrize(
    "token, listing, edit",
    [
        ("Authorization", "/repos/a/b/issues/7/comments", "PATCH /repos/a/b/issues/comments/102"),
        ("PRIVATE-TOKEN", "/projects/3/merge_requests/7/notes", "PUT /projects/3/merge_requests/7/notes/102"),
    ],
)
def test_the_comment_is_posted_as_it_is_and_then_rewritten(tmp_path, token, listing, edit):
    text, marker = "## a & b = $(touch x) é\n", "<!-- ckptcheck -->\n"
    (file := tmp_path / "comment.md").write_text(text)
    assert "not posted" in call("ci/comment", file).stderr
    us, on_github = "github-actions[bot]", token == "Authorization"
    comments, writes = [(us, "another job's")] * 101 + [("somebody", marker)], []

    class Service(http.server.BaseHTTPRequestHandler):
        def answer(self, value, has_more=False):
            self.send_response(200 if self.headers[token].endswith("secret") else 403)
            if has_more:
                self.send_header("Link", '<later>; rel="next"')
            self.end_headers()
            self.wfile.write(json.dumps(value).encode())

        def do_GET(self):
            if self.path == "/user":
                return self.answer({"username": us})
            field, key = ("user", "login") if on_github else ("author", "username")
            page = int(self.path.removeprefix(f"{listing}?per_page=100&page="))
            listed = [{"id": i, field: {key: name}, "body": body} for i, (name, body) in enumerate(comments)]
            hidden = 0 if on_github or page > 1 else 5  # GitLab filters a page after it has cut it
            return self.answer(listed[100 * page - 100 + hidden : 100 * page], 100 * page < len(listed))

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["body"]
            writes.append((f"{self.command} {self.path}", body))
            comments.append((us, body))
            self.answer({})

        do_PUT = do_PATCH = do_POST

    with http.server.HTTPServer(("127.0.0.1", 0), Service) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        variables = {"GITHUB_API_URL": address, "GITHUB_REPOSITORY": "a/b", "PULL_REQUEST": "7"}
        variables |= {
            "CI_API_V4_URL": address,
            "CI_MERGE_REQUEST_PROJECT_ID": "3",
            "CI_MERGE_REQUEST_IID": "7",
        }
        variables |= {"GITHUB_STEP_SUMMARY": str(tmp_path / "summary"), "no_proxy": "127.0.0.1"}
        variables = {name: value for name, value in variables.items() if name.startswith("CI_") != on_github}
        variables["no_proxy"] = "127.0.0.1"
        name = "GH_TOKEN" if on_github else "GITLAB_TOKEN"
        for value in ("secret", "secret", "read-only"):
            done = call("ci/comment", file, **variables, **{name: value})
            assert done.returncode == (3 if value == "read-only" and not on_github else 0)
            assert ("not posted" in done.stderr) == (value == "read-only")
        assert writes == [(f"POST {listing}", marker + text), (edit, marker + text)]
        assert not on_github or (tmp_path / "summary").read_text() == text * 3

        line = "- " + "é" * 48 + "\n"
        file.write_text(line * 12000)
        assert call("ci/comment", file, **variables, **{name: "secret"}).returncode == 0
        server.shutdown()
    shown, _, note = writes[-1][1].removeprefix(marker).rpartition("\n\n")
    assert set(shown.split("\n")) == {line[:-1]} and "too long" in note
    assert 30000 < len(writes[-1][1]) <= (65536 if on_github else 1000000)
    assert not on_github or (tmp_path / "summary").stat().st_size <= 2**20


def test_a_token_that_does_not_reach_a_merge_request_is_a_failure_unless_it_is_a_forks(tmp_path):
    (file := tmp_path / "comment.md").write_text("text")
    variables = {"CI_MERGE_REQUEST_PROJECT_ID": "3", "CI_MERGE_REQUEST_IID": "7"}
    for source, code in (("3", 3), ("4", 0)):
        done = call("ci/comment", file, **variables, CI_MERGE_REQUEST_SOURCE_PROJECT_ID=source)
        assert done.returncode == code and "protected variable" in done.stderr


def test_the_action_runs_cases_in_the_callers_folder_and_executes_no_input(tmp_path):
    action = tmp_path / "action"
    script(action / "ci/build", "true")
    script(action / "build-package/bin/ckptcheck", f"exec '{PROGRAM}' \"$@\"")
    shutil.copy(ROOT / "ci/action", action / "ci")
    done = call(
        action / "ci/action",
        cwd=tmp_path,
        INPUT_TRAINER=str(ROOT / "reference_impl/trainer.toml"),
        INPUT_CASES="restart/compiled_again\r\n\n",
        INPUT_ARGUMENTS="--fault=rng-not-restored\n--work=$(touch planted)",
        GITHUB_STEP_SUMMARY=str(tmp_path / "summary"),
    )
    assert done.returncode == 1
    assert re.search(r"^::error .*title=FAIL restart/compiled_again::.*RNG state", done.stdout, re.MULTILINE)
    assert (tmp_path / "summary").read_text() == (tmp_path / "ckptcheck-report/summary.md").read_text()
    assert not (tmp_path / "planted").exists()
    script(action / "ci/build", "false")
    assert call(action / "ci/action", cwd=tmp_path, INPUT_TRAINER="trainer.toml").returncode == 1
    assert not list((tmp_path / "ckptcheck-report").iterdir())

    names = ("report.json", "junit.xml", "summary.md", "index.html")
    for name in names:
        (tmp_path / "ckptcheck-report" / name).write_text("MINE")
    script(action / "ci/build", "true")
    summary = tmp_path / "second summary"
    done = call(action / "ci/action", cwd=tmp_path, INPUT_TRAINER="t.toml", GITHUB_STEP_SUMMARY=str(summary))
    assert done.returncode == 2 and not summary.exists()
    assert {(tmp_path / "ckptcheck-report" / name).read_text() for name in names} == {"MINE"}


@pytest.mark.full
def test_the_action_checks_a_command_with_a_wheel_and_names_each_upload_anew(tmp_path):
    action = tmp_path / "action"
    script(action / "ci/build", "false")
    shutil.copy(ROOT / "ci/action", action / "ci")
    with zipfile.ZipFile(tmp_path / "ckptcheck-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("echo.py", "import sys\ndef main(): print(sys.argv[1:])")
        for name, text in {
            "METADATA": "Metadata-Version: 2.1\nName: ckptcheck\nVersion: 1\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "entry_points.txt": "[console_scripts]\nckptcheck = echo:main\n",
            "RECORD": "",
        }.items():
            wheel.writestr(f"ckptcheck-1.dist-info/{name}", text)

    def step(**inputs):
        return call(action / "ci/action", cwd=tmp_path, GITHUB_OUTPUT=str(tmp_path / "output"), **inputs)

    command = "python train.py \\\n  --name 'a b' $(touch planted) *"
    done = step(INPUT_WHEEL="*.whl", INPUT_COMMAND=command, INPUT_ARGUMENTS="--budget=9")
    flags = ["check", "--budget=9", "--report", "ckptcheck-report", "--annotate", "--"]
    words = ["python", "train.py", "--name", "a b", "$(touch", "planted)", "*"]
    assert (done.returncode, done.stdout) == (0, f"{flags + words}\n")
    for inputs, reason in [
        ({"INPUT_COMMAND": "a", "INPUT_TRAINER": "b"}, "either"),
        ({"INPUT_COMMAND": "a 'b", "INPUT_ARTIFACT": "mine"}, "not closed"),
        ({"INPUT_COMMAND": "a", "INPUT_CASES": "restart", "INPUT_ARTIFACT": ""}, "needs trainer"),
        (
            {"INPUT_TRAINER": "a", "INPUT_WHEEL": "dist/*", "GITHUB_SERVER_URL": "https://example.com"},
            "0 files",
        ),
    ]:
        done = step(**inputs)
        assert done.returncode == 2 and reason in done.stdout
    first, second, *others = (tmp_path / "output").read_text().splitlines()
    assert first != second and first.startswith("artifact=ckptcheck-report-")
    assert others == ["artifact=mine", "artifact=", "artifact="]


@pytest.mark.parametrize("file", [".github/workflows/ci.yml", ".gitlab-ci.yml", "action.yml"])
def test_a_pipeline_only_calls_scripts_that_exist(file):
    text = (ROOT / file).read_text().replace("${{ matrix.script }}", "test")
    commands = re.findall(r"^[ -]*(?:run|script|after_script): (?!\[test, lint)(.*)", text, re.MULTILINE)
    assert commands
    for command in commands:
        called = re.fullmatch(r"""[\['"]*(?:\$GITHUB_ACTION_PATH/)?(ci/[a-z-]+)[^;&|]*""", command)
        assert called and os.access(ROOT / called[1], os.X_OK), command
