"""Finds, starts and connects to the daemon."""

import contextlib
import math
import os
import subprocess
import tempfile
from collections.abc import Iterator

from lowland import _core
from lowland._core.store import USER, Client

PROGRAM = os.path.join(os.path.dirname(_core.__file__), "bin", "lowland-store")


def connect(
    socket: str | os.PathLike[str] | None = None,
    *,
    start: bool = True,
    timeout: float = 60,
    threads: int | None = None,
    donated_bytes: int = 0,
    role: int = USER,
) -> Client:
    if not timeout > 0:
        raise ValueError(f"timeout is {timeout}; expected a positive number of seconds")
    if threads is not None and threads < 1:
        raise ValueError(f"threads is {threads}; expected at least 1")
    timeout_ms = math.ceil(min(timeout * 1000, 2**32 - 1))
    program = os.fsencode(PROGRAM) if start else b""
    return Client(os.fsencode(socket or ""), program, donated_bytes, timeout_ms, threads or 0, role)


@contextlib.contextmanager
def temporary_store(*options: str) -> Iterator[str]:
    """Run a daemon of its own, with these options of `lowland store serve`, for the block. Gives its socket."""
    with tempfile.TemporaryDirectory(prefix="lowland-") as folder:
        socket = os.path.join(folder, "socket")
        command = [PROGRAM, "--with-parent", "--socket", socket, *options]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as daemon:
            try:
                if not (daemon.stdout and daemon.stdout.readline()):
                    raise RuntimeError(f"the store did not start: {' '.join(command)}")
                yield socket
            finally:
                daemon.terminate()
