"""Finding the phases of a step in a script with no optimizer, by watching which lines change its arrays."""

from __future__ import annotations

from types import FrameType

from .adapter import Shown
from .frames import call_site, running_frames
from .lines import Line, running_loops
from .observer import observer
from .scopes import loop_variables

MOST_LOOKS = 100
PHASES = ("forward", "backward", "update")

Site = tuple[Line, ...]


def may_be_trained(shown: Shown) -> bool:
    """A count or an RNG may move on before the update or after it."""
    return not isinstance(shown, int) and not str(shown).startswith("rng")


class StepPhases:
    """Made as a step begins, it is told of each line of that step. A phase never lies in an inner loop."""

    def __init__(self, frame: FrameType, depth: int) -> None:
        self.depth = depth
        first = (frame.f_code.co_filename, frame.f_lineno)
        self.loops = sum((loop.file, loop.header) != first for loop in running_loops())
        self.seen: list[Site | None] = [call_site()]
        self.state = self.kept_state()
        # The lines before and after each, and whether an array changed.
        self.changes: list[tuple[Site | None, Site | None, bool]] = []
        self.is_over = False

    def kept_state(self) -> dict[str, str]:
        frames = running_frames()[: self.depth]
        passing = tuple(f"{path}/" for path in loop_variables(frames))
        shown = observer().look(frames).shown.items()
        return {
            path: str(each)
            for path, each in shown
            if may_be_trained(each) and not f"{path}/".startswith(passing)
        }

    def look(self, site: Site | None) -> None:
        state = self.kept_state()
        if changed := [each for path, each in state.items() if each != self.state.get(path)]:
            self.changes.append((self.seen[-1], site, any(each.startswith("tensor") for each in changed)))
        self.seen.append(site)
        self.state = state

    def on_line(self) -> None:
        if self.is_over or (loops := len(running_loops())) > self.loops:
            return
        self.is_over = loops < self.loops
        if not self.is_over and len(self.seen) < MOST_LOOKS and (site := call_site()) not in self.seen:
            self.look(site)

    def site_of(self, phase: str) -> Site | None:
        """Asked as the next step begins. None if no line of a step is in that phase."""
        if not self.is_over:
            self.look(None)
        if not self.changes:
            return None
        first, last = self.changes[0], ([each for each in self.changes if each[2]] or self.changes)[-1]
        return {"forward": first[0], "backward": None if last is first else last[0], "update": last[1]}[phase]
