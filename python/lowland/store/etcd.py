"""Runs etcd, for the meta service and for trying a cluster on one machine."""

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


def command(folder: str, url: str, peer_urls: list[str], index: int, tls: dict[str, str]) -> list[str]:
    """Member `index` of an etcd. `tls` has the files ca, cert, key and perhaps crl, or is empty."""
    flags = {
        "name": f"member{index}",
        "data-dir": folder,
        "listen-client-urls": url,
        "advertise-client-urls": url,
        "listen-peer-urls": peer_urls[index],
        "initial-advertise-peer-urls": peer_urls[index],
        "initial-cluster": ",".join(f"member{number}={peer}" for number, peer in enumerate(peer_urls)),
        "auto-compaction-retention": "24h",
        "pre-vote": "true",  # or a member that was cut off deposes the leader on its return
        "logger": "zap",
        "log-level": "error",
    }
    names = {"ca": "trusted-ca-file", "cert": "cert-file", "key": "key-file", "crl": "client-crl-file"}
    flags |= {flag: tls[name] for name, flag in names.items() if name in tls}
    if tls:
        flags["client-cert-auth"] = "true"
    return [find_program("etcd", "etcd-server"), *(f"--{flag}={value}" for flag, value in flags.items())]
