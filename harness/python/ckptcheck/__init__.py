"""The wheel's package. It holds the programs, and says where they are."""

from pathlib import Path


def prefix() -> Path:
    """The folder with bin/ and share/, for CMAKE_PREFIX_PATH."""
    return Path(__file__).resolve().parent


def program(name: str = "ckptcheck") -> Path:
    return prefix() / "bin" / name
