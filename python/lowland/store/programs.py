"""What it takes to run another program beside the store."""

import contextlib
import ctypes
import os
import shutil
import signal
import socket
import subprocess
import threading
from concurrent.futures import Future
from functools import partial
from typing import Any

PR_SET_PDEATHSIG = 1


def start_child(command: list[str], **options: Any) -> subprocess.Popen[bytes]:
    """Popen, for a child that ends when this process does, even if that is killed."""
    started: Future[subprocess.Popen[bytes]] = Future()
    follow = partial(ctypes.CDLL(None).prctl, PR_SET_PDEATHSIG, int(signal.SIGTERM))

    def parent() -> None:  # the kernel ties the child to the thread that started it, so that must last as long
        try:
            started.set_result(child := subprocess.Popen(command, preexec_fn=follow, **options))
        except Exception as failure:
            return started.set_exception(failure)
        with contextlib.suppress(ChildProcessError):
            os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)

    threading.Thread(target=parent, daemon=True).start()
    return started.result()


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
