"""One value as the census shows it: a number, or its kind and a digest. No string is ever shown."""

from __future__ import annotations

import array
import enum
import itertools
import marshal
import os
import pathlib
import sys
import types
from typing import Any

from .adapter import SAMPLED, Adapter, Shown, is_a
from .hashing import hash_bytes, hash_text
from .members import POSITIONS, RECORDS, SEQUENCES, fields_of, owner_of, position_of, sequence_type
from .unread import hides_state

NUMBERS = frozenset({int, float, bool, type(None)})
CONTAINERS = (dict, set, frozenset, *SEQUENCES)
MOST_NUMBERS = 20_000  # of one container; of a larger one, half as many from each end
MOST_ITEMS = 128  # the same for items of other kinds
MOST_CHARACTERS = 1 << 16
MOST_WORK = 30_000  # items in the containers of one look
MOST_ARRAY_BYTES = 64 << 20  # hashed in one look
DEEPEST = 5  # within one container
NOT_A_LEAF: Any = object()


def length_of(container: Any) -> int:  # noqa: ANN401
    kind: Any = next(each for each in CONTAINERS if is_a(container, each))
    return int(kind.__len__(container))


def kind_of(container: object) -> str:
    """A list that was saved as JSON or built again is as good as a tuple."""
    return "dict" if is_a(container, dict) else "set" if is_a(container, set, frozenset) else "list"


def items_of(container: Any, most: int) -> list[Any]:  # noqa: ANN401
    """All, or those at its two ends. A dictionary's are pairs."""
    if is_a(container, set, frozenset):
        return list(itertools.islice((set if is_a(container, set) else frozenset).__iter__(container), most))
    view: Any = dict.items(container) if is_a(container, dict) else container
    kind: Any = type(view) if is_a(container, dict) else sequence_type(container)
    length = length_of(container)
    if length <= most:
        return list(kind.__iter__(view))
    last = view[-(most // 2) :] if kind is tuple else itertools.islice(kind.__reversed__(view), most // 2)
    return [*itertools.islice(kind.__iter__(view), most // 2), *last]


def is_record(value: object) -> bool:
    """Whether it is an object of the user's, or one of Python's that is made to carry data."""
    return owner_of(type(value)) == "user" or type(value).__name__ in RECORDS


class Describer:
    """It serves one look, and bounds the work of that."""

    def __init__(self, adapters: list[Adapter]) -> None:
        self.adapters = adapters
        self.arrays = [(each.arrays, each) for each in adapters if each.arrays]
        self.generators = [(e.generators() + e.generator_parts(), e) for e in adapters if e.generators()]
        self.out = os.environ.get("CKPTCHECK_OUT") or "\0"
        self.arguments = {part for word in sys.argv[1:] for part in (word, word.partition("=")[2])} - {""}
        self.checkpoints = tuple(each for each in self.arguments if each.startswith(self.out + "/"))
        self.work, self.array_bytes = MOST_WORK, MOST_ARRAY_BYTES
        self.is_partial = False

    def array_adapter(self, value: object) -> Adapter | None:
        return next((each for kinds, each in self.arrays if issubclass(type(value), kinds)), None)

    def generator_adapter(self, value: object) -> Adapter | None:
        return next((each for kinds, each in self.generators if issubclass(type(value), kinds)), None)

    def hides_state(self, value: object) -> bool:
        return hides_state(value) and not any(each.is_stateless(type(value)) for each in self.adapters)

    def string(self, text: str) -> str:
        kind = "launch" if text in self.arguments or text.startswith(self.checkpoints) else "string"
        return f"{kind} {hash_text(text[:MOST_CHARACTERS].replace(self.out, '{out}'))}"

    def describe_array(self, value: object, adapter: Adapter) -> Shown:
        if self.array_bytes < 0:
            return "tensor" + SAMPLED
        shown = adapter.describe(value)
        self.array_bytes -= min(getattr(value, "nbytes", 0), 1 << 20) if type(shown) is str else 0
        return shown

    def leaf(self, value: Any) -> Shown:  # noqa: ANN401
        """NOT_A_LEAF if it may hold other values."""
        kind = type(value)
        if kind in NUMBERS:
            return value if kind is not int or abs(value) < 1 << 63 else "number " + hash_text(hex(value))
        if kind is str:
            return self.string(value)
        if (adapter := self.array_adapter(value)) is not None:
            return self.describe_array(value, adapter)
        if (adapter := self.generator_adapter(value)) is not None:
            return "rng " + adapter.generator_hash(value)
        if is_a(value, enum.Enum):
            return f"enum {kind.__name__}.{fields_of(value).get('_name_')}"
        if is_a(value, str):
            return self.string(str.__str__(value))
        if is_a(value, int, float):
            return self.leaf(int.__int__(value) if is_a(value, int) else float.__float__(value))
        if is_a(value, pathlib.PurePath):
            return self.string(pathlib.PurePath.__str__(value))
        if kind in (bytes, bytearray):
            is_cut = kind is bytearray and len(value) > MOST_CHARACTERS
            return "string " + hash_bytes(bytes(value[:MOST_CHARACTERS])) + SAMPLED * is_cut
        if kind is array.array:
            is_cut = len(value) > MOST_NUMBERS
            return f"list[{len(value)}] {hash_bytes(value[:MOST_NUMBERS].tobytes())}{SAMPLED * is_cut}"
        if kind in POSITIONS:
            return f"position {position_of(value)}"
        if kind in (range, slice, complex) or kind.__module__ in ("datetime", "decimal", "fractions"):
            return "value " + hash_text(repr(value))
        return NOT_A_LEAF  # type: ignore[no-any-return]

    def whole(self, container: object) -> str:
        self.is_partial = False
        digest = self.digest(container, DEEPEST)
        return f"{kind_of(container)}[{length_of(container)}] {digest}{SAMPLED if self.is_partial else ''}"

    def digest(self, value: object, depth: int) -> str:
        self.work -= 1
        if (shown := self.leaf(value)) is not NOT_A_LEAF:
            self.is_partial = self.is_partial or str(shown).endswith(SAMPLED)
            return str(shown).replace("launch ", "string ")
        is_container = is_a(value, *CONTAINERS)
        if not is_container and (not is_record(value) or is_a(value, type, types.FunctionType)):
            has_variables = type(value) is types.MethodType or (
                type(value) is types.FunctionType and value.__closure__
            )
            if has_variables or owner_of(type(value)) == "library" or self.hides_state(value):
                self.is_partial = True
            return type(value).__name__
        if depth == 0 or self.work < 0:
            self.is_partial = True
            return ""
        if not is_container:
            return self.digest(fields_of(value), depth - 1)

        items = items_of(value, MOST_NUMBERS) if kind_of(value) == "list" else [()]
        is_flat = set(map(type, items)) <= NUMBERS
        items = items if is_flat else items_of(value, MOST_ITEMS)
        self.is_partial = self.is_partial or len(items) < length_of(value)
        if is_flat:
            self.work -= len(items) // 64
            return hash_bytes(marshal.dumps(items, 2))
        if kind_of(value) == "set" and len(items) < length_of(value):
            return ""  # which of its items come first depends on the hash seed
        parts = [self.digest(each, depth - 1 + (kind_of(value) == "dict")) for each in items]
        return hash_text(" ".join(parts if kind_of(value) == "list" else sorted(parts)))
