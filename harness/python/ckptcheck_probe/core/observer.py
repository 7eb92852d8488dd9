"""Taking the census at the right moments, passing those on to an experiment, and writing both down."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from types import FrameType

from ..adapters import adapters, failures
from ..boot import ending
from ..boot.file_events import note_training
from .census import Census, Look
from .experiment import Experiment, Run
from .frames import is_users, running_frames
from .lines import Lines, has_a_function_with_a_loop, loops_around
from .output import Settings, Table, library_versions, place_in_world, read_settings

MOST_OVERDUE = 4  # updates
KEPT_LOOKS = 3
MOST_SAVES = 6
MOST_UPDATES_IN_A_STEP = 8  # for which the last update is sure to get a look
MOST_LEFT_OUT = 50


def make_experiment(run: Run, asked: Table) -> Experiment:
    from .events import Events
    from .perturb import Advance, Perturbation
    from .survey import Survey
    from .transplant import Donor, Recipient

    kinds: dict[str, Callable[..., Experiment]] = {
        "survey": Survey,
        "events": Events,
        "perturb": Perturbation,
        "advance": Advance,
        "donate": Donor,
        "receive": Recipient,
    }
    return kinds[asked["kind"]](run, **{key: value for key, value in asked.items() if key != "kind"})


class Observer:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.census = settings, settings.census or {}
        self.first = self.census.get("steps_before" if settings.boundary else "updates_before", 0)
        self.place = place_in_world()
        total = self.census.get("total", 1)
        self.run = Run(Lines(self.fail), adapters, self.end, self.rank, total, self.first)
        self.trainer: int | None = None  # the process that trained or saved
        self.has_optimizer = self.saved_in_a_loop = False
        self.held_frames: Callable[[], list[FrameType]] = list
        self.has_inherited = False  # it has read a file in the output folder that it did not write
        self.at_saves: dict[frozenset[str], Table] = {}  # the last for each set of running functions
        self.at_first: list[Table] = []
        self.left_out: dict[str, None] = {}
        self.failure: str | None = None
        self.began, self.seconds_looking, self.slowest_look = time.process_time(), 0.0, 0.0
        self.ticks: list[float] = []
        self.experiments: list[Experiment] = []
        with self.guarded():
            self.experiments = [make_experiment(self.run, each) for each in settings.experiments]
            for line in settings.boundary or ():
                self.run.lines.at(*line, self.step_ended)
        ending.census_actions.append(self.finish)
        ending.pause_actions.append(self.paused)

    def rank(self) -> int:
        return int(self.place["rank"])

    def progress(self) -> int:
        """The updates of this process, or else the steps that it has begun."""
        return sum(self.run.steps_begun.values()) or int(self.run.updates - self.first)

    def fail(self, error: Exception) -> None:
        """Only the error's class is kept, since its message may quote a value."""
        where = traceback.extract_tb(error.__traceback__)[-1]
        self.failure = (
            self.failure or f"{type(error).__name__} in {os.path.basename(where.filename)}:{where.lineno}"
        )

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the script must go on
            self.fail(error)

    def look(self, frames: list[FrameType]) -> Look:
        began = time.process_time()
        look = Census(frames, adapters()).look
        self.left_out.update(dict.fromkeys(look.left_out))
        self.seconds_looking += time.process_time() - began
        self.slowest_look = max(self.slowest_look, time.process_time() - began)
        return look

    def tell(self, event: str) -> None:
        for experiment in self.experiments:
            with self.guarded():
                getattr(experiment, event)()

    def batch(self, batch: object) -> object:
        for experiment in self.experiments:
            with self.guarded():
                batch = experiment.on_batch(batch)
        return batch

    def backward(self) -> None:
        if not self.settings.boundary:
            self.run.pending += 1
            self.tell("on_backward")

    def updated(self, count: int = 1) -> None:
        if not self.settings.boundary:
            self.step_ended(count)

    def step_ended(self, count: int = 1) -> None:
        """Runs of any length have a late look in common, since each looks after the same updates."""
        run, self.trainer = self.run, os.getpid()
        if not self.ticks:
            note_training()
        run.updates, run.pending = run.updates + count, 0
        self.ticks.append(time.clock_gettime(time.CLOCK_MONOTONIC))
        may_be_last = run.updates % run.total == 0 and run.updates <= MOST_UPDATES_IN_A_STEP * run.total
        has_doubled = run.updates.bit_length() > (run.updates - count).bit_length()
        # The checkpoint may be older than the harness took it for, and then this count runs ahead.
        is_overdue = self.first > 0 and 0 < run.updates - run.total <= MOST_OVERDUE
        if self.census and (has_doubled or may_be_last or is_overdue):
            with self.guarded():
                self.place = place_in_world()
                run.looks.append((run.updates, self.look(running_frames()).shown))
        if self.settings.looks_at_start and run.updates == self.first + count:
            with self.guarded():
                self.at_first = [{"at": "first", "values": self.look(running_frames()).shown}]
        self.tell("on_update")

    def undo(self, updates: int) -> None:
        """A negative number takes that back."""
        if not self.settings.boundary:
            self.run.updates -= updates
            self.run.looks.clear()
            self.tell("on_undo")

    def reading(self, path: str) -> None:
        self.run.has_read = True
        self.has_inherited = self.has_inherited or path not in self.run.notes.get("writes", {})

    def may_have_resumed(self) -> bool:
        return self.settings.resumes and (self.has_inherited or self.first > 0)

    def saving(self, path: str) -> None:
        """A script with no optimizer shows no step, but its frames are there when it writes a file."""
        self.trainer = self.trainer or os.getpid()
        if threading.current_thread() is threading.main_thread():  # another may write an older snapshot
            self.run.notes.setdefault("writes", {})[path] = [self.run.updates - self.first, self.run.pending]
        if self.run.steps_begun:
            self.run.notes.setdefault("steps_at_writes", {})[path] = sum(self.run.steps_begun.values())
        is_affordable = self.seconds_looking < 1 + (time.process_time() - self.began) / 10
        has_steps = self.has_optimizer or self.settings.boundary or self.settings.brief_after is not None
        if not self.census or has_steps:
            return
        frames = running_frames()
        own = [each for each in frames if is_users(each.f_code.co_filename)]
        self.saved_in_a_loop = self.saved_in_a_loop or any(map(loops_around, own[:-1] or own))
        running = frozenset(each.f_code.co_name for each in own)
        if is_affordable if running in self.at_saves else len(self.at_saves) < MOST_SAVES:
            with self.guarded():
                self.at_saves[running] = {"at": "save " + path, "values": self.look(frames).shown}

    def end(self) -> None:
        self.run.notes["was_ended"] = True
        sys.stdout.flush()
        os._exit(0)

    def looks_at_cuts(self) -> list[Table]:
        return [{"at": name, "values": values} for name, values in self.run.at_cuts.items()]

    def looks(self) -> list[Table]:
        looks: list[Table] = [
            {"at": f"update {at}", "values": look} for at, look in self.run.looks[-KEPT_LOOKS:]
        ]
        looks += [*self.at_saves.values(), *self.at_first, *self.looks_at_cuts()]
        return [*looks, {"at": "end", "values": self.look(self.held_frames()).shown}]

    def paused(self, steps: int) -> None:
        """Under noise, the state in which a run is ended is the only exact witness for its resume. With or
        without noise, its experiments must know of a save inside an accumulation window. And a run between
        two cuts must show both what it started with and what it hands on."""
        is_witness = self.census.get("at_pauses") or self.run.at_cuts
        saved_in_a_window = any(pending for _, pending in self.run.notes.get("writes", {}).values())
        if not (is_witness or saved_in_a_window) or steps < (self.settings.pause_from or 0):
            return
        with self.guarded():
            looks = [{"at": "pause", "values": self.look(running_frames()).shown}] if is_witness else []
            looks += self.looks_at_cuts()
            record = {"version": 1, "rank": self.rank(), "pending": self.run.pending, "looks": looks}
            self.write({**record, "versions": library_versions()})

    def finish(self) -> None:
        if self.trainer != os.getpid():
            return
        self.trainer = -1
        sys.settrace(None)
        run = self.run
        record: Table = {"version": 1, "rank": self.rank(), "pending": run.pending}
        self.tell("finish")
        with self.guarded():
            record["looks"] = self.looks() if self.census else []
            if self.at_saves and not run.looks and not self.saved_in_a_loop and has_a_function_with_a_loop():
                run.notes["saves_after_its_loop"] = True
            last = run.looks[-1][1] if run.looks else {}
            if len(run.looks) > 1:
                record["moving"] = [
                    p for p in last if any(str(e.get(p)) != str(last[p]) for _, e in run.looks)
                ]
            if len(run.looks) > 1 and self.settings.finds_thresholds:
                from .source import Source
                from .thresholds import Thresholds

                steps = run.total * run.looks[-1][0] // run.updates
                run.notes.update(Thresholds(run.looks, run.total).notes(Source(), steps))
        gaps = sorted(later - earlier for earlier, later in zip(self.ticks, self.ticks[1:]))
        if gaps:  # the slowest hold the looks, and work that is done only once
            usual = gaps[: max(1, len(gaps) * 2 // 3 if len(gaps) < 50 else len(gaps) - 12)]
            record["seconds_training"] = len(self.ticks) * sum(usual) / len(usual)
        record.update(
            slowest_look=self.slowest_look,
            versions=library_versions(),
            left_out=list(self.left_out)[:MOST_LEFT_OUT],
        )
        self.write(record)

    def write(self, record: Table) -> None:
        run = self.run
        record.update(notes=run.notes, unhooked=failures, updates=run.updates, failure=self.failure or "")
        path = os.path.join(self.settings.folder, f"{os.getpid()}.census")
        with contextlib.suppress(OSError):  # such as a full disk
            with open(path + ".part", "w", encoding="utf-8", errors="replace") as file:
                file.write(json.dumps(record, ensure_ascii=False) + "\n")
            os.rename(path + ".part", path)


observers: dict[str, Observer] = {}


def observer() -> Observer:
    """The folder tells a forked run from its server."""
    folder = os.environ["CKPTCHECK_PROBE"]
    if folder not in observers:
        observers[folder] = Observer(read_settings())
    return observers[folder]
