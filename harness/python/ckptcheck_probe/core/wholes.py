"""Hashing all of a large value, as far as one look can afford it.

The hash follows the description of the sample. So where one run could afford it and another could not, the
judge still has the samples to compare.
"""

from __future__ import annotations

import collections
import marshal
from collections.abc import Iterable
from typing import Any

from .adapter import SAMPLED, is_a
from .describe import CONTAINERS, NUMBERS, Describer, items_of, kind_of, length_of
from .hashing import hash_bytes, hash_text

LARGEST_ARRAY_BYTES = 32 << 20
MOST_ARRAY_BYTES = 256 << 20  # in one look, like the next two
MOST_ITEMS = 200_000  # of which a table's entry is three
MOST_CHARACTERS = 16 << 20
NESTED = frozenset({list, tuple, dict, collections.deque})
SCALARS = NUMBERS | {str}


def can_be_sorted(keys: Iterable[object]) -> bool:
    """Without running the script's code. The order of a table's keys is no state."""
    return set(map(type, keys)) in (set(), {int}, {str})


class Wholes:
    def __init__(self, describer: Describer) -> None:
        self.describer = describer
        self.array_bytes, self.items, self.characters = MOST_ARRAY_BYTES, MOST_ITEMS, MOST_CHARACTERS

    def complete(self, sampled: str, value: object) -> str:
        """The description as it is, if the value is too large or is not plain data."""
        try:
            whole = self.of_container(value) if is_a(value, *CONTAINERS) else self.of_array(value)
        except Exception:  # such as a container that another thread changes
            whole = None
        return sampled if whole is None else f"{sampled.removesuffix(SAMPLED)} {whole}"

    def of_array(self, array: Any) -> str | None:  # noqa: ANN401
        adapter = self.describer.array_adapter(array)
        size = adapter.size_of(array) if adapter is not None else memoryview(array).nbytes
        if size > min(LARGEST_ARRAY_BYTES, self.array_bytes):
            return None
        self.array_bytes -= size
        return adapter.hash_of(array) if adapter is not None else hash_bytes(bytes(array))

    def of_container(self, container: object) -> str | None:
        """Level by level, so that the size of each is known before it is read."""
        if length_of(container) > self.items:
            return None
        level = items_of(container, self.items)
        if kind_of(container) != "list":
            if not can_be_sorted(level if kind_of(container) == "set" else dict.keys(container)):  # type: ignore[arg-type]
                return None
            level.sort()
        hashes = []
        while level:
            self.items -= len(level)
            kinds = set(map(type, level))
            if not kinds <= SCALARS | NESTED:
                return None
            self.characters -= sum(len(each) for each in level if type(each) is str) if str in kinds else 0
            inner = [] if kinds <= SCALARS else [each for each in level if type(each) in NESTED]
            if self.characters < 0 or sum(map(len, inner)) > self.items:
                return None
            data = marshal.dumps([len(e) if type(e) in NESTED else e for e in level] if inner else level, 2)
            if str in kinds and self.describer.out != "\0" and self.describer.out.encode() in data:
                return None  # each run has a folder of its own
            hashes.append(hash_bytes(data))
            if not all(can_be_sorted(each) for each in inner if type(each) is dict):
                return None
            level = [
                item for each in inner for item in (sorted(each.items()) if type(each) is dict else each)
            ]
        return hash_text(" ".join(hashes))
