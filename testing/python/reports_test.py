"""What --report and --annotate write: docs/ci.md."""

import json
import shutil
import struct
import subprocess
import time
import xml.etree.ElementTree as ET
from html.parser import HTMLParser

import pytest
from conftest import ENVIRONMENT, PROGRAM, ROOT
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright

HOSTILE = (
    "</script><img src=x onerror=alert(1)> ]]> <!-- &amp; `a` **b** [c](https://example.com) | @all #1 $x$"
    "\n::error::planted\n# heading\r\x1b[31m\x00\ufffe é"
)
LOST_RNG = ["restart/compiled_again", "--fault", "rng-not-restored"]


class Report:
    def __init__(self, folder, *arguments):
        self.folder = folder / "report"
        more = ["--work", folder / "work"] if arguments[0] == "run" else []
        self.done = subprocess.run(
            [PROGRAM, *arguments, *more, "--report", self.folder],
            cwd=folder,
            env=ENVIRONMENT,
            capture_output=True,
            text=True,
        )
        self.json = json.loads((self.folder / "report.json").read_text())
        self.junit = ET.parse(self.folder / "junit.xml").getroot()
        self.summary = (self.folder / "summary.md").read_text()


class Rendered(HTMLParser):
    def __init__(self, markdown):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown))

    def handle_starttag(self, tag, _):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium") or shutil.which("google-chrome")
        )


@pytest.fixture
def look(browser):
    """Opens a report's page, which must make no request, error or dialogue."""
    troubles, pages = [], []

    def open_page(report, **settings):
        address = (report.folder / "index.html").as_uri()
        pages.append(page := browser.new_page(offline=True, **settings))
        page.on("request", lambda request: request.url == address or troubles.append(request.url))
        page.on("console", lambda message: troubles.append(message.text))
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("dialog", lambda dialog: troubles.append(dialog.message) or dialog.dismiss())
        page.goto(address)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert troubles == []


def write_tensors(file, keys):
    header = {k: {"dtype": "U8", "shape": [1], "data_offsets": [i, i + 1]} for i, k in enumerate(keys)}
    text = json.dumps(header).encode()
    file.write_bytes(struct.pack("<Q", len(text)) + text + bytes(len(header)))
    return file


def test_a_divergence_is_plotted_with_its_cut_above_a_grid(tmp_path, look):
    report = Report(tmp_path, "run", *LOST_RNG)
    page = look(report)
    assert page.inner_text("h1") == "FAIL 0 passed, 1 failed"
    assert page.inner_text(".cause h3") == report.json["cases"][0]["findings"][0]["message"]
    assert page.text_content(".cut-label") == "cut after step 5"
    unbroken, resumed = (
        page.get_attribute(f".{r} polyline", "points").split() for r in ("control", "resumed")
    )
    assert unbroken[:5] == resumed[:5]
    assert unbroken[5] != resumed[5]
    parted = [title.split(":")[0] for title in page.locator("rect.differs title").all_text_contents()]
    assert {"rng at the resume after step 5", "loss at step 6", "weights at step 6"} <= set(parted)
    assert not [title for title in parted if title.startswith("data") or title.endswith("at step 5")]
    tops = [page.locator(part).first.bounding_box()["y"] for part in ("h1", ".cause", "polyline", "rect")]
    assert tops == sorted(tops)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_page_is_readable_in_both_schemes_and_on_a_phone(tmp_path, look, scheme):
    page = look(
        Report(tmp_path, "run", *LOST_RNG), color_scheme=scheme, viewport={"width": 380, "height": 700}
    )

    def luminance(selector, name):
        colour = page.eval_on_selector(selector, f"each => getComputedStyle(each).{name}")
        linear = [((int(part) / 255 + 0.055) / 1.055) ** 2.4 for part in colour[4:-1].split(",")]
        return 0.05 + 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]

    assert (luminance("body", "backgroundColor") > 0.5) == (scheme == "light")
    for text, ground in [("h1", "body"), (".quiet", ".cause"), ("a", ".cause"), (".badge", ".badge")]:
        darker, lighter = sorted([luminance(text, "color"), luminance(ground, "backgroundColor")])
        assert lighter / darker >= 4.5, text
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_a_cause_that_many_cases_meet_is_given_once(tmp_path, look):
    report = Report(tmp_path, "run", "restart/cuts", "parity/first_step", "--fault", "rng-not-restored")
    failed = [case["name"] for case in report.json["cases"] if case["status"] == "FAIL"]
    assert len(failed) > 4
    assert int(report.junit.get("failures")) == len(report.junit.findall(".//failure")) == len(failed)
    assert int(report.junit.get("tests")) == len(report.json["cases"])
    assert report.summary.count("**FAIL**") == 1
    [cause] = report.json["causes"]
    assert (cause["component"], cause["verified"], cause["cases"]) == ("rng", False, failed)
    assert report.done.stdout.count(cause["remedy"]) == report.done.stdout.count("rerun: ") == 1
    assert all(cause["message"] in each.text.splitlines()[0] for each in report.junit.findall(".//failure"))
    page = look(report)
    assert page.locator(".cause").count() == 1
    page.locator(".cause a").nth(4).click()
    page.wait_for_selector("details:target[open]")
    page.fill("#case-filter", "PARITY")
    assert page.locator(".case:visible").count() == len(report.json["cases"]) - len(failed)


def test_a_probed_script_shows_each_cause_and_calls_equal_only_what_was_seen_whole(tmp_path, harness, look):
    trainer = harness.trainer("torch_tutorial")
    report = Report(tmp_path, "run", "restart/cuts", "--cuts", "7", "--trainer", trainer, "--fast")
    case = report.json["cases"][0]
    assert look(report).locator(".cause").count() == len(report.json["causes"])
    assert [cause["component"] for cause in report.json["causes"]] == ["schedule", "rng", "data"]
    *_, last, end = case["divergence"]["moments"]
    assert "optimizer" in end["differs"]
    assert not {"optimizer", "rng"} & {*last["equal"], *end["equal"]}


def test_crash_states_lie_along_the_operations(tmp_path, look):
    report = Report(tmp_path, "run", "crash/kill", "--fault", "in-place-overwrite")
    crash, page = report.json["cases"][0]["crash"], look(report)
    assert page.locator(".crash .state").count() == crash["tried"]
    for outcome, count in crash["outcomes"].items():
        assert page.locator(f".crash .state.{outcome}").count() == count
    assert page.locator(".crash td.mono").all_inner_texts() == ["before the save", *crash["operations"]]
    assert crash["summary"] in report.summary


@pytest.mark.parametrize("case, caught", [("restart/compiled_again", True), ("parity/first_step", False)])
def test_the_fault_matrix_shows_what_catches_a_fault_and_what_escapes(tmp_path, look, case, caught):
    report = Report(tmp_path, "run", case, "--faults", "--fault", "rng-not-restored")
    page = look(report)
    assert f"{int(caught)} of 1 fault caught" in page.inner_text("h1")
    cells = page.locator(".faults td").all_inner_texts()
    assert cells[:2] == ["caught" if caught else "escapes", "rng-not-restored"]
    assert (report.junit.find("testsuite[@name='faults']//failure") is None) == caught
    assert f"{int(caught)} of 1 fault caught" in report.summary


@pytest.mark.outside
def test_a_hundred_thousand_keys_are_paged_and_filtered(tmp_path, look):
    keys = [f"layers.{i}.weight" for i in range(100_000)]
    files = (
        write_tensors(tmp_path / "a.safetensors", keys),
        write_tensors(tmp_path / "b.safetensors", keys[1:]),
    )
    page = look(Report(tmp_path, "classify", *files))
    assert page.evaluate("document.querySelectorAll('*').length") < 1000
    assert page.inner_text("output") == "1 to 100 of 100000"
    assert page.inner_text("tr.gap:first-child td") == "layers.0.weight"
    page.click(".next")
    assert page.inner_text("output") == "101 to 200 of 100000"
    page.fill(".keys input", "layers.9999")
    assert page.locator(".keys tbody tr").count() == 11
    page.select_option("select", index=2)
    assert page.inner_text("output") in ("no key matches", "1 to 11 of 11")
    page.fill(".keys input", "")
    assert page.inner_text("output") in ("1 to 1 of 1", "1 to 100 of 99999")


def test_a_classification_case_shows_its_keys_when_it_is_opened(tmp_path, look):
    report = Report(tmp_path, "run", "classification")
    case = next(each for each in report.json["cases"] if "keys" in each)
    details = look(report).locator(".case", has_text=case["name"] + " ").first
    details.locator("summary").click()
    details.locator("tbody tr").first.wait_for()
    assert details.locator("tbody tr").count() == min(100, len(case["keys"]["entries"])) > 0


def assert_stays_text(report, page):
    start = HOSTILE.partition("\n")[0]
    assert start in page.inner_text("main")
    assert page.locator("img, a[href^=http]").count() == 0
    assert start in "".join(report.junit.itertext())
    rendered = Rendered(report.summary)
    assert rendered.tags <= {
        "h2",
        "h3",
        "p",
        "ul",
        "li",
        "strong",
        "code",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
    }
    assert "</script><img src=x" in rendered.text


def test_a_key_stays_text(tmp_path, look):
    files = (
        write_tensors(tmp_path / "a.safetensors", ["a", HOSTILE]),
        write_tensors(tmp_path / "b.safetensors", "a"),
    )
    report = Report(tmp_path, "classify", *files)
    assert HOSTILE in [entry.get("source_key") for entry in report.json["entries"]]
    assert_stays_text(report, look(report))


def test_a_title_a_file_name_and_a_log_stay_text(tmp_path, look):
    (tmp_path / "log").write_bytes(HOSTILE.encode() + b"\xff\n::add-mask::a\n")
    (tmp_path / "trainer.toml").write_text(
        "train = \"sh -c 'cat log; exit 1' {out} {total} {stop}\"\n"
        "resume = 'false {out} {total} {stop} {checkpoint}'\ncheckpoint = '{out}/last'\ntotal = 12\n"
    )
    case = tmp_path / "</script><img src=x>,a::b%0A.toml".replace("/", "")
    body = "[runs.a]\n[runs.b]\nstop = 2\n[runs.c]\nresume = 'b'\n[[expect]]\nrun = 'c'\ncontinues = 'a'\n"
    case.write_text(f"title = {json.dumps(HOSTILE)}\n{body}")
    (tmp_path / "bad.toml").write_text(f"title = 'a'\n{json.dumps(HOSTILE)} = 1\n{body}")
    report = Report(tmp_path, "run", case.name, "bad.toml", "--trainer", "trainer.toml", "--annotate")
    assert report.json["cases"][0]["title"] == HOSTILE
    assert_stays_text(report, look(report))

    first, _, rest = report.done.stdout.partition("\n")
    stopped, resumed, commands = rest.partition(f"::{first.removeprefix('::stop-commands::')}::\n")
    assert resumed and "add-mask" in stopped
    assert [line.partition(" ")[0] for line in commands.splitlines()] == ["::error"] * 2
    assert "%2Ca%3A%3Ab%250A" in commands


def test_an_error_replaces_an_earlier_report_and_resumes_the_commands(tmp_path, look):
    assert Report(tmp_path, "run", "parity/first_step").junit.get("errors") == "0"
    report = Report(tmp_path, "run", "no-such-case", "--annotate")
    assert report.done.returncode == 2
    assert "no-such-case" in report.junit.find(".//error").get("message")
    assert report.summary.startswith("## ckptcheck: ERROR")
    assert look(report).inner_text("h1").startswith("ERROR no-such-case")
    stop, resume, annotation = report.done.stdout.splitlines()
    assert resume == f"::{stop.removeprefix('::stop-commands::')}::"
    assert annotation.startswith("::error title=ERROR::no-such-case")


@pytest.mark.parametrize("mistake", [["--no-such-flag"], ["--trainer", ""], ["--fault", ""], [""]])
def test_a_mistake_in_the_command_replaces_an_earlier_report(tmp_path, mistake):
    report = Report(tmp_path, "run", "parity/first_step")
    assert report.junit.find(".//property[@name='trainer']").get("value") == report.json["trainer"]
    assert report.json["trainer"] in Rendered(report.summary).text
    report = Report(tmp_path, "run", "parity/first_step", *mistake)
    assert (report.done.returncode, report.json["status"]) == (2, "ERROR")
    assert ("no-such-flag" if mistake[-1] else "the value is empty") in report.json["error"]


def test_an_interrupted_matrix_says_so_and_blames_no_case(tmp_path):
    slow = tmp_path / "slow"
    slow.write_text('#!/bin/sh\ncase "$*" in *--fault*) touch started; sleep 60;; esac\nexec "$@"\n')
    slow.chmod(0o755)
    text = (ROOT / "reference_impl/trainer.toml").read_text().replace('cpu = "', f'cpu = "{slow} ')
    text = "writable = '.'\n" + text
    (tmp_path / "trainer.toml").write_text(text.replace('"faults/', f'"{ROOT}/reference_impl/faults/'))
    words = ["restart/compiled_again", "--trainer", "trainer.toml", "--faults", "--fault", "rng-not-restored"]
    with subprocess.Popen(
        [PROGRAM, "run", *words, "--work", "work", "--report", "."], cwd=tmp_path
    ) as process:
        while not (tmp_path / "started").exists() and process.poll() is None:
            time.sleep(0.05)
        process.terminate()
    assert json.loads((tmp_path / "report.json").read_text())["faults"] == []
    for name in ("summary.md", "junit.xml", "index.html"):
        assert "interrupted before every fault was tried" in (tmp_path / name).read_text()


def test_the_plot_marks_steps_that_it_leaves_out_and_losses_that_are_not_numbers(tmp_path, look):
    (tmp_path / "train.sh").write_text(
        'mkdir -p "$1"; step=$(cat "${4:-/dev/null}/step" 2>/dev/null || echo 0)\n'
        'while [ "$step" -lt "$3" ]; do step=$((step + 1)); loss=$step\n'
        '  [ -z "$4" ] || [ $step != 103 ] || loss=NaN\n'
        """  echo "{\\"step\\": $step, \\"loss\\": $loss}" >>"$1/log.jsonl"; done\n"""
        'mkdir -p "$1/last"; echo $step >"$1/last/step"; cp model.safetensors "$1/last"\n'
    )
    write_tensors(tmp_path / "model.safetensors", ["a"])
    (tmp_path / "trainer.toml").write_text(
        "train = 'sh train.sh {out} {total} {stop}'\n"
        "resume = 'sh train.sh {out} {total} {stop} {checkpoint}'\n"
        "checkpoint = '{out}/last'\nmetrics = '{out}/log.jsonl'\ntotal = 300\nprobe = false\n"
    )
    report = Report(tmp_path, "run", "restart/cuts", "--cuts", "100", "--trainer", "trainer.toml")
    page = look(report)
    assert page.locator("line.gap").count() == 2
    assert page.text_content(".resumed .off-scale title").startswith("step 103")
    assert page.locator(".resumed polyline").count() == 2
    assert "NaN or infinite" in page.inner_text(".legend")


def test_what_is_not_proven_is_not_green_in_junit(tmp_path, harness):
    trainer = harness.trainer("torch_exact", "--unseeded")
    report = Report(tmp_path, "run", "restart/cuts", "--cuts", "5", "--trainer", trainer)
    assert [case["status"] for case in report.json["cases"]] == ["INCONCLUSIVE", "SKIP"]
    assert (report.junit.get("errors"), report.junit.get("skipped")) == ("1", "1")
