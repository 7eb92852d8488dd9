"""Imports a script's libraries once, and forks a child for each run: `python -m ... IMPORT_LIST FOLDER`."""

from __future__ import annotations

import atexit
import contextlib
import gc
import importlib
import io
import json
import os
import random
import runpy
import select
import signal
import socket
import sys
import tempfile
import threading
import traceback
from typing import Any, NoReturn

from .. import begin_run
from .client import socket_path, whereabouts
from .sandbox import join_sandbox

Request = dict[str, Any]

SLURM_STEP = ("SLURM_JOB_ID", "SLURM_STEP_ID")


def in_safe_order(names: list[str]) -> list[str]:
    """Python lists a package after its parts, and they may only work if they are imported through it. That
    holds for `_asyncio` too: if it comes first, asyncio cannot find its current task."""
    return [*(name for name in names if "." not in name and not name.startswith("_")), *names]


def preload(names: list[str]) -> int | None:
    """If an import spoils later forks, gives the number of those before it, provided they are of any use."""
    gc.disable()
    # Otherwise torch.cuda.is_available(), which DeepSpeed calls as it is imported, starts the driver.
    os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
    for count, name in enumerate(names):
        if name in sys.modules:
            continue
        threads, is_of_use = set(os.listdir("/proc/self/task")), sys.modules.keys() & {"torch", "jax"}
        with contextlib.suppress(Exception):
            importlib.import_module(name)
        if is_of_use and set(os.listdir("/proc/self/task")) - threads and obstacle() is not None:
            return count
    gc.freeze()
    gc.enable()
    return None


def unregister_openmp(process: int) -> None:
    """LLVM's and Intel's OpenMP keep a file for each process, which only a full exit removes."""
    with contextlib.suppress(OSError):
        os.unlink(f"/dev/shm/__KMP_REGISTERED_LIB_{process}_{os.getuid()}")


def reap(child: int) -> int:
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    unregister_openmp(child)
    return code


def obstacle() -> str | None:
    """Why a forked child would not be a faithful run, if there is a reason."""
    torch = sys.modules.get("torch")
    # A thread pool that is safe to fork, as OpenBLAS's is, stops itself when the process forks.
    if (child := os.fork()) == 0:
        # Only a child can tell that PyTorch has started the driver without starting CUDA itself.
        os._exit(int(torch is not None and getattr(torch.cuda, "_is_in_bad_fork", bool)()))
    if reap(child) != 0 or (torch is not None and torch.cuda.is_initialized()):
        return "importing the script's libraries starts CUDA"
    names = []
    for task in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError), open(f"/proc/self/task/{task}/comm", encoding="utf-8") as file:
            names.append(file.read())
    if sum(not name.startswith("jemalloc") for name in names) > 1:
        return "importing the script's libraries starts threads"
    return None


def reseed() -> None:
    """As in a fresh process, so that a script that seeds nothing does not seem to repeat itself."""
    random.seed()
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()


def run_script(words: list[str], arguments: list[str]) -> int:
    main = sys.modules["__main__"] = type(sys)("__main__")
    try:
        if words[0] == "-m":
            sys.argv, sys.path[0] = ["-m", *arguments], os.getcwd()
            vars(runpy)["_run_module_as_main"](words[1])
        else:
            path = main.__file__ = os.path.abspath(words[0])
            sys.argv, sys.path[0] = [words[0], *arguments], os.path.dirname(os.path.realpath(path))
            with open(path, "rb") as file:
                code = compile(file.read(), path, "exec", dont_inherit=True)
            exec(code, vars(main))
    except SystemExit as leaving:
        if leaving.code is None or isinstance(leaving.code, int):
            return leaving.code or 0
        print(leaving.code, file=sys.stderr)
        return 1
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


def become_run(request: Request, descriptors: list[int]) -> NoReturn:
    code = 1
    try:
        os.setsid()
        *standard, mounts = descriptors
        for target, descriptor in enumerate(standard):
            os.dup2(descriptor, target)
        os.environ.clear()
        os.environ.update(request["environment"])
        join_sandbox(mounts)
        os.chdir(request["folder"])
        tempfile.tempdir = None  # it was the server's
        reseed()
        begin_run()
        code = run_script(request["program"], request["arguments"])
        # What Python does on its way out, without tearing down every library.
        vars(threading)["_shutdown"]()
        atexit._run_exitfuncs()
        files = [each for each in gc.get_objects() if issubclass(type(each), io.IOBase)]
        for file in [*files, sys.stdout, sys.stderr]:
            with contextlib.suppress(Exception):
                file.flush()
    finally:
        os._exit(code)


class Server:
    def __init__(self, served: Request, listener: socket.socket) -> None:
        self.served, self.listener = served, listener
        self.children: dict[socket.socket, int] = {}

    def accept(self) -> None:
        connection, _ = self.listener.accept()
        descriptors: list[int] = []
        try:
            descriptors = socket.recv_fds(connection, 1, 4)[1]
            with connection.makefile() as lines:
                request = json.loads(lines.readline())
            if any(request[key] != self.served[key] for key in ("executable", "program")):
                raise ValueError("another script")
            if request["environment"].get("PYTHONHASHSEED") != os.environ.get("PYTHONHASHSEED"):
                raise ValueError("another hash seed, which a fork cannot take")
            if request["whereabouts"] != whereabouts():
                raise ValueError("another host")
            if any(request["environment"].get(name) != os.environ.get(name) for name in SLURM_STEP):
                raise ValueError("a task of another step, which Slurm must be able to signal and to end")
            connection.sendall(b"forked\n")
            if (child := os.fork()) == 0:
                for each in (self.listener, connection, *self.children):
                    each.close()
                become_run(request, descriptors)
            self.children[connection] = child
        except (OSError, ValueError):
            connection.close()
        for descriptor in descriptors:
            os.close(descriptor)

    def end(self, connection: socket.socket) -> None:
        child = self.children.pop(connection)
        for kill in (os.killpg, os.kill):
            with contextlib.suppress(ProcessLookupError):
                kill(child, signal.SIGKILL)
        code = reap(child)
        with contextlib.suppress(OSError), connection:
            connection.sendall(f"{code}\n".encode())

    def serve(self, parent: int) -> None:
        """A run ends with its client, and the server with its parent."""
        while os.getppid() == parent:
            ready = select.select([self.listener, *self.children], [], [], 0.005 if self.children else 0.2)[0]
            for connection, child in list(self.children.items()):
                if connection in ready or os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                    self.end(connection)
            if self.listener in ready:
                self.accept()
        for connection in list(self.children):
            self.end(connection)


def main(import_list: str, folder: str, most_imports: str = "") -> None:
    parent, environment = os.getppid(), dict(os.environ)
    with open(import_list, encoding="utf-8") as file:
        served = json.load(file)
    names = in_safe_order(served["modules"])
    harmless = preload(names[: int(most_imports or len(names))])
    unregister_openmp(os.getpid())  # the harness kills the server
    if harmless is not None and not most_imports:
        os.execve(sys.executable, [*sys.orig_argv, str(harmless)], environment)
    with socket.socket(socket.AF_UNIX) as listener:
        if (reason := obstacle()) is not None:
            sys.exit(reason)
        with socket_path(folder) as path:
            listener.bind(path)
        listener.listen(64)
        with open(os.path.join(folder, "ready"), "w", encoding="utf-8"):
            pass
        Server(served, listener).serve(parent)


if __name__ == "__main__":
    main(*sys.argv[1:])
