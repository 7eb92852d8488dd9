"""Where a DataLoader begins an epoch and hands out a batch."""

from __future__ import annotations

import multiprocessing.util

import torch

from ... import discovery
from ...boot import ending
from ...core.signal_gate import GATE
from .attachment import Args, Attachment, Keywords
from .held_frames import clear
from .recorder import Recorder
from .shim import Observation


class LoaderHooks:
    def __init__(self, attachment: Attachment) -> None:
        self.attachment = attachment
        self.before_workers_end: multiprocessing.util.Finalize | None = None

    def start_workers(self, recorder: Recorder, args: Args, keywords: Keywords) -> Observation:
        if self.before_workers_end is None:
            self.before_workers_end = multiprocessing.util.Finalize(None, self.let_go, exitpriority=100)
        yield from self.start_epoch(recorder, args, keywords)

    def let_go(self) -> None:
        """A frame that the probe holds may keep a loader's workers alive.

        At its exit Python sends them SIGTERM and waits, which is for ever if they ignore that signal.
        """
        if (recorder := self.attachment.recorder) is not None and multiprocessing.active_children():
            ending.finish()
            clear([*recorder.held.running, *recorder.scopes.frames.values()])

    def in_loader(self, recorder: Recorder, place: str | None) -> Observation:
        outermost = self.attachment.depth == 0 and not recorder.is_brief
        if outermost and torch.is_grad_enabled():
            recorder.observer.tell("on_loader")
        if outermost:
            recorder.held.release_returned()
            recorder.state.generators.mark("between")
        with self.attachment.inside():
            yield
        if outermost:
            recorder.state.generators.mark(place)

    def start_epoch(self, recorder: Recorder, _: Args, __: Keywords) -> Observation:
        """Every loader draws a seed for its workers, even if it has none. The batches show if it matters."""
        is_evaluation = self.attachment.depth == 0 and not torch.is_grad_enabled() and not recorder.is_brief
        if self.attachment.depth == 0 and torch.is_grad_enabled() and not recorder.is_brief:
            recorder.observer.tell("on_iterator")
        before = recorder.state.generators.read() if is_evaluation else {}
        yield from self.in_loader(recorder, None)
        if is_evaluation:
            recorder.evaluations.note_draws(before, recorder.state.generators.last)

    def restart_epoch(self, recorder: Recorder, args: Args, _: Keywords) -> Observation:
        recorder.samples.restarted(args[0])
        yield

    def request_batch(self, recorder: Recorder, args: Args, _: Keywords) -> Observation:
        if not isinstance(indices := (yield), BaseException):
            recorder.samples.requested(args[0], indices)

    def fetch_batch(self, recorder: Recorder, args: Args, _: Keywords) -> Observation:
        fetch = self.in_loader(recorder, "loader")
        next(fetch)
        outcome = yield
        next(fetch, None)
        if isinstance(outcome, BaseException):
            return
        for_training = torch.is_grad_enabled() and not recorder.is_brief
        if for_training and discovery.current is not None:
            discovery.current.fetched(args[0])
        batch = recorder.observer.batch(outcome) if for_training and self.attachment.depth == 0 else outcome
        recorder.samples.delivered(args[0], batch, for_training)
        if for_training and self.attachment.depth == 0:
            GATE.reach_in_a_hook("data")
        if batch is not outcome:
            yield batch
