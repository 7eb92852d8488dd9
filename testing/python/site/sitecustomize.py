"""Spares the tests' scripts the garbage collector's passes over PyTorch, which take a quarter of a run."""

import atexit
import gc

gc.set_threshold(2_000_000)
atexit.register(gc.freeze)
