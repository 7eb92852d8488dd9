"""Hashes of memory and of strings."""

from __future__ import annotations

import ctypes
import hashlib
import os
from collections.abc import Callable, Iterator

Pieces = Iterator[tuple[int, int]]  # an address and a size each


class Xxh3:
    """Through the copy of libxxhash that the harness puts beside the probe."""

    def __init__(self) -> None:
        library = ctypes.CDLL(os.path.join(os.path.dirname(os.path.dirname(__file__)), "libxxhash.so"))
        library.XXH3_createState.restype = ctypes.c_void_p
        library.XXH3_64bits_digest.restype = ctypes.c_uint64
        self.library, self.state = library, ctypes.c_void_p(library.XXH3_createState())
        self.update = getattr(library, "XXH3_64bits_update_dispatch", library.XXH3_64bits_update)

    def __call__(self, pieces: Pieces) -> str:
        self.library.XXH3_64bits_reset(self.state)
        for address, size in pieces:
            self.update(self.state, ctypes.c_void_p(address), ctypes.c_size_t(size))
        return f"{self.library.XXH3_64bits_digest(self.state):016x}"


def sha1(pieces: Pieces) -> str:
    state = hashlib.sha1(usedforsecurity=False)
    for address, size in pieces:
        state.update(memoryview((ctypes.c_char * size).from_address(address)))
    return state.hexdigest()[:16]


try:
    hash_pieces: Callable[[Pieces], str] = Xxh3()
except (OSError, AttributeError):
    hash_pieces = sha1


def hash_bytes(data: bytes) -> str:
    address = ctypes.cast(ctypes.c_char_p(data), ctypes.c_void_p).value or 0
    return hash_pieces(iter([(address, len(data))]))


def hash_text(text: str) -> str:
    return hashlib.sha1(text.encode(errors="backslashreplace"), usedforsecurity=False).hexdigest()[:16]
