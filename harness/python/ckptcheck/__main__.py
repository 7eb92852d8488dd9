"""Becomes one of the programs."""

import os
import shutil
import signal
import sys

from . import program


def main(name: str = "ckptcheck") -> None:
    # Python ignores these, and the program and every trainer would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    called = program(name) if sys.argv[0].endswith(".py") else sys.argv[0]
    if shutil.which(name) == called:  # as it was typed, for the commands that it prints
        called = name
    os.execv(program(name), [str(called), *sys.argv[1:]])


def trainer() -> None:
    main("ckptcheck-trainer")


if __name__ == "__main__":
    main()
