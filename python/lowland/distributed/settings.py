"""A group's options, and the HCCL_* variables that matter."""

import os
import socket
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from torch.distributed.constants import default_pg_timeout

from lowland.errors import ArgumentError

FOREVER = timedelta(days=3650).total_seconds()


@dataclass
class Options:
    """Passed as `pg_options`. Only the timeouts have an effect; the rest is kept for the program to read back."""

    op_timeout: timedelta | None = None
    is_high_priority_stream: bool = False
    hccl_config: dict[str, Any] = field(default_factory=dict)
    global_ranks_in_group: list[int] = field(default_factory=list)
    group_id: str = ""
    _timeout: timedelta = default_pg_timeout


def _seconds(name: str, value: object) -> float | None:
    if value in (None, ""):
        return None
    try:
        seconds = float(str(value))
    except ValueError:
        seconds = -1
    if not seconds >= 0:
        raise ArgumentError(f"{name} is {value!r}; expected seconds, or 0 for no limit")
    return min(seconds or FOREVER, FOREVER)


def _with_limit(timeout: timedelta, limit: float | None) -> float:
    """A limit replaces PyTorch's default timeout, and can only shorten one that the program chose."""
    if limit is None:
        return timeout.total_seconds()
    return limit if timeout == default_pg_timeout else min(limit, timeout.total_seconds())


def join_timeout(options: Options) -> float:
    return _with_limit(options._timeout, _seconds("HCCL_CONNECT_TIMEOUT", os.environ.get("HCCL_CONNECT_TIMEOUT")))


def call_timeout(options: Options) -> float:
    limit = (
        _seconds("hccl_exec_timeout", options.hccl_config.get("hccl_exec_timeout"))
        or (options.op_timeout.total_seconds() if options.op_timeout else None)
        or _seconds("HCCL_EXEC_TIMEOUT", os.environ.get("HCCL_EXEC_TIMEOUT"))
    )
    return _with_limit(options._timeout, limit)


def choose_interface(pattern: str, interfaces: list[str]) -> str:
    """`pattern` lists prefixes; a leading ^ excludes them, and a leading = asks for whole names."""
    excludes, exact = pattern.startswith("^"), pattern.lstrip("^").startswith("=")
    names = pattern.lstrip("^=").split(",")
    chosen = [each for each in interfaces if (each in names if exact else each.startswith(tuple(names))) != excludes]
    if not chosen:
        raise ArgumentError(f"HCCL_SOCKET_IFNAME={pattern} matches none of {', '.join(interfaces)}")
    return min(chosen, key=lambda name: name == "lo")


def network_address() -> dict[str, str]:
    """Where other hosts reach this one, as Gloo's create_device takes it. Empty to let Gloo choose."""
    if address := os.environ.get("HCCL_IF_IP"):
        return {"hostname": address}
    if pattern := os.environ.get("HCCL_SOCKET_IFNAME"):
        return {"interface": choose_interface(pattern, [name for _, name in socket.if_nameindex()])}
    if interfaces := os.environ.get("GLOO_SOCKET_IFNAME"):
        return {"interface": interfaces.split(",")[0]}
    try:
        family, kind, _, _, master = socket.getaddrinfo(os.environ["MASTER_ADDR"], 1, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(master)  # sends nothing, but picks the route
            return {"hostname": probe.getsockname()[0]}
    except (KeyError, OSError):
        return {}
