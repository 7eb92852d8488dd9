"""Letting go of a step's tensors in the frames that the probe holds after their functions have returned."""

from __future__ import annotations

import contextlib
import gc
import inspect
from collections.abc import Iterable
from types import FrameType
from typing import Any

import torch

from ...core.adapter import is_a
from ...core.frames import locals_of, running_frames, set_local
from .variables import children_of

MAY_GO_ON = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
LASTING = (torch.nn.Module, torch.nn.Parameter, torch.optim.Optimizer, torch.Generator)


def contents_of(value: Any, depth: int = 3) -> list[Any]:  # noqa: ANN401
    is_sequence = is_a(value, list, tuple)
    is_record = hasattr(type(value), "__dataclass_fields__") or is_a(value, torch.distributions.Distribution)
    if depth == 0 or not (is_sequence or is_record or is_a(value, dict)):
        return [value]
    items = tuple.__getitem__(value, slice(40)) if is_a(value, tuple) else children_of(value).values()
    return [leaf for item in items for leaf in contents_of(item, depth - 1)]


def is_temporary(value: object, made_an_update: bool) -> bool:
    """A function that made an update may hold the loop's state, so only its activations count."""
    contents = contents_of(value)
    tensors = [each for each in contents if is_a(each, torch.Tensor)]
    if not tensors or any(is_a(each, *LASTING) for each in contents):
        return False
    return not made_an_update or any(each.grad_fn is not None and each.dim() > 0 for each in tensors)


def release(frame: FrameType, made_an_update: bool) -> None:
    shared = {*frame.f_code.co_cellvars, *frame.f_code.co_freevars}  # a closure may still read these
    for name, value in locals_of(frame).items():
        if name not in shared and is_temporary(value, made_an_update):
            set_local(frame, name, None)


def clear(frames: Iterable[FrameType]) -> None:
    """With their callers, as far as those have returned."""
    callers: dict[FrameType, None] = {}
    for each in frames:
        frame: FrameType | None = each
        while frame is not None:
            callers[frame], frame = None, frame.f_back
    for each in callers:
        if not each.f_code.co_flags & MAY_GO_ON:
            with contextlib.suppress(RuntimeError):  # it is still running
                each.clear()


class HeldFrames:
    def __init__(self) -> None:
        self.running: dict[FrameType, bool] = {}  # with whether an update was made inside it

    def note(self) -> None:
        for frame in running_frames():
            if frame.f_code.co_flags & inspect.CO_OPTIMIZED and not frame.f_code.co_flags & MAY_GO_ON:
                self.running.setdefault(frame, False)

    def note_update(self) -> None:
        self.release_returned()
        self.running = dict.fromkeys(self.running, True)

    def release_returned(self) -> None:
        """Python hands a frame to the garbage collector only once its function is over, on any thread."""
        if returned := [frame for frame in self.running if gc.is_tracked(frame)]:
            for frame in set(returned).difference(running_frames()):
                release(frame, self.running.pop(frame))
