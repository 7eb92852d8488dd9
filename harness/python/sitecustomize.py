"""Starts the probe in every Python process that has this folder on PYTHONPATH: docs/architecture.md."""

import os
import sys


def run_hidden_sitecustomize() -> None:
    """Runs the sitecustomize that Python would have found without ours."""
    from importlib.machinery import PathFinder
    from importlib.util import module_from_spec

    here = os.path.dirname(os.path.abspath(__file__))
    folders = [os.path.abspath(folder) for folder in sys.path]
    spec = PathFinder.find_spec("sitecustomize", [f for f in folders[folders.index(here) :] if f != here])
    if spec is not None and spec.loader is not None:
        sys.modules["sitecustomize"] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules["sitecustomize"])


if sys.version_info >= (3, 9):  # noqa: UP036 - an older Python runs unobserved
    import ckptcheck_probe

    ckptcheck_probe.attach()
run_hidden_sitecustomize()
