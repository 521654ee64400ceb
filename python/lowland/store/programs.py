"""What it takes to run another program beside the store."""

import ctypes
import shutil
import signal
import socket
from collections.abc import Callable
from functools import partial

PR_SET_PDEATHSIG = 1


def with_parent() -> Callable[[], object]:
    """For Popen's `preexec_fn`: the child ends when its parent does, even if that is killed."""
    return partial(ctypes.CDLL(None).prctl, PR_SET_PDEATHSIG, int(signal.SIGTERM))


def find_program(name: str, package: str) -> str:
    if not (program := shutil.which(name)):
        raise FileNotFoundError(f"{name} is not on PATH; `apt install {package}` has it")
    return program


def free_ports(count: int) -> list[int]:
    """On loopback."""
    servers = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [server.getsockname()[1] for server in servers]
    for server in servers:
        server.close()
    return ports


def private_bytes(pid: int) -> int:
    """The memory that the process shares with no other."""
    with open(f"/proc/{pid}/status") as status:
        return next(int(line.split()[1]) << 10 for line in status if line.startswith("RssAnon:"))
