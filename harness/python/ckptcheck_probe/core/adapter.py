"""What the core asks of the adapter for a library. Each default says that a value is not that library's."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Union

Shown = Union[None, bool, int, float, str]

WHOLE_ARRAY_BYTES = 1 << 20  # the description of a larger array has a sample of its rows
SAMPLED = " sampled"  # ends the description of such an array
TRACED = "traced"  # describes what the trace compares; alone, it equals anything


def is_a(value: object, *kinds: type) -> bool:
    """isinstance, without asking a proxy for its class."""
    return issubclass(type(value), kinds)


def sample_of(array: Any, size: int) -> list[Any]:  # noqa: ANN401
    """The first rows, since buffers fill from there, and others that are evenly spaced."""
    rows = len(array)
    taken = rows * WHOLE_ARRAY_BYTES // size // 2
    if taken == 0 and len(array.shape) > 1:
        return sample_of(array[0], size // rows)
    return [array[: max(taken, 1)], array[taken :: max(1, rows // max(taken, 1))]]


@dataclass
class Unit:
    """State that an experiment restores as a whole, such as all of the weights."""

    shown: str
    copy: Callable[[], object]
    restore: Callable[[Any], None]


class Adapter:
    arrays: tuple[type, ...] = ()
    is_functional = False  # its scripts make new containers for new arrays, and freely share the old ones

    def describe(self, array: Any) -> Shown:  # noqa: ANN401
        """A scalar's value, or "tensor float32[3, 4] HASH"."""
        raise NotImplementedError

    def hash_of(self, array: Any) -> str:  # noqa: ANN401
        """Of all of an array of which `describe` hashes a sample. Raises if its bytes do not tell."""
        raise NotImplementedError

    def size_of(self, array: Any) -> int:  # noqa: ANN401
        raise NotImplementedError

    def copy_of(self, array: Any) -> object:  # noqa: ANN401
        return array

    def perturbed(self, array: Any, change: Callable[[Any, bool], Any]) -> object:  # noqa: ANN401
        """`change` is given the numbers, and whether they are whole."""
        raise NotImplementedError

    def copy_into(self, target: object, source: object, is_shared: bool) -> bool:
        """True if the target had to be overwritten where it is, and was."""
        return False

    def generators(self) -> tuple[type, ...]:
        return ()

    def generator_parts(self) -> tuple[type, ...]:
        """What RNGs are made from. The census lists these as RNGs, and the trace does not."""
        return ()

    def global_generators(self) -> dict[str, object]:
        return {}

    def generator_state(self, generator: Any) -> object:  # noqa: ANN401
        raise NotImplementedError

    def generator_hash(self, generator: Any) -> str:  # noqa: ANN401
        """Its first word is the hash of what a checkpoint holds, so that the harness can find it there."""
        raise NotImplementedError

    def set_generator(self, generator: Any, state: Any) -> None:  # noqa: ANN401
        raise NotImplementedError

    def reseed(self, generator: Any, seed: int) -> None:  # noqa: ANN401
        raise NotImplementedError

    def component_of(self, kind: type) -> str:
        """Of all that an object of this class holds."""
        return ""

    def is_stateless(self, kind: type) -> bool:
        """Whether the objects of this native class hold nothing that a checkpoint would."""
        return False

    def state_in(self, value: object, fields: dict[str, Any]) -> dict[str, Any]:
        """An object's fields, without the library's own machinery."""
        return fields

    def traced(self) -> set[int]:
        """The ids of the objects that the trace shows."""
        return set()

    def traced_paths(self) -> dict[str, Callable[[Any], Shown]]:
        """The places that the trace shows, each with a way to describe its value, or to give None."""
        return {}

    def scopes(self) -> dict[str, object]:
        """State that the library keeps where no variable of the script's leads."""
        return {}

    def knowledge(self) -> object:
        """What only a step shows about the script. A resumed run adopts the control's before that."""
        return None

    def adopt(self, knowledge: Any) -> None:  # noqa: ANN401
        pass

    def units(self) -> dict[str, Unit]:
        return {}
