"""A group's options, and the HCCL_* variables that matter."""

import difflib
import os
import socket
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from torch.distributed.constants import default_pg_timeout

from lowland.errors import ArgumentError

FOREVER = timedelta(days=3650).total_seconds()
_UNSET_OP_TIMEOUT = timedelta(seconds=10)  # as programs expect to read it; only one that they set has an effect


@dataclass(slots=True)
class Options:
    """Passed as `pg_options`. Only the timeouts have an effect; the rest is kept for the program to read back."""

    op_timeout: timedelta | None = _UNSET_OP_TIMEOUT
    is_high_priority_stream: bool = False
    hccl_config: dict[str, Any] = field(default_factory=dict)
    global_ranks_in_group: list[int] = field(default_factory=list)
    group_id: str = ""
    group_name: str = ""
    _timeout: timedelta = default_pg_timeout


def rank_labels(options: Options, rank: int, size: int) -> list[int]:
    """The number by which errors name each rank."""
    if not 0 <= rank < size:
        raise ArgumentError(f"the rank is {rank}; expected 0 to {size - 1}")
    return list(options.global_ranks_in_group if len(options.global_ranks_in_group) == size else range(size))


def _seconds(name: str, value: object) -> float | None:
    if value is None or not str(value).strip():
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
    for key in options.hccl_config.keys() - {"hccl_exec_timeout"}:  # the others tune a card, and differ by release
        if difflib.get_close_matches(str(key).lower(), ["hccl_exec_timeout"], cutoff=0.8):
            raise ArgumentError(f"hccl_config has the key {key!r}; did you mean 'hccl_exec_timeout'?")
    op_timeout = None if options.op_timeout is _UNSET_OP_TIMEOUT else options.op_timeout
    limit = (
        _seconds("hccl_exec_timeout", options.hccl_config.get("hccl_exec_timeout"))
        or _seconds("op_timeout", op_timeout.total_seconds() if op_timeout else None)
        or _seconds("HCCL_EXEC_TIMEOUT", os.environ.get("HCCL_EXEC_TIMEOUT"))
    )
    return _with_limit(options._timeout, limit)


def choose_interface(pattern: str, interfaces: list[str]) -> str:
    """`pattern` lists prefixes; a leading ^ excludes them, and a leading = asks for whole names."""
    excludes, exact = pattern.startswith("^"), pattern.lstrip("^").startswith("=")
    names = pattern.lstrip("^=").replace(",", " ").split()
    chosen = [each for each in interfaces if (each in names if exact else each.startswith(tuple(names))) != excludes]
    if not chosen:
        raise ArgumentError(f"HCCL_SOCKET_IFNAME={pattern} matches none of {', '.join(interfaces)}")
    return min(chosen, key=lambda name: name == "lo")


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def check_variables() -> None:
    if _variable("TORCH_DIST_NAN_CHECK") == "1":
        raise NotImplementedError("TORCH_DIST_NAN_CHECK=1 is not supported: hccl does not look for NaN")


def check_network_settings() -> None:
    if _variable("HCCL_WHITELIST_DISABLE") not in ("", "1"):
        raise NotImplementedError(
            f"HCCL_WHITELIST_DISABLE={_variable('HCCL_WHITELIST_DISABLE')} asks for a list of allowed hosts, "
            "which is not supported: unset it, and keep other hosts out with a firewall"
        )


def network_address() -> dict[str, str]:
    """Where other hosts reach this one, as Gloo's create_device takes it. Empty to let Gloo choose."""
    if address := _variable("HCCL_IF_IP"):
        return {"hostname": address}
    if pattern := _variable("HCCL_SOCKET_IFNAME"):
        return {"interface": choose_interface(pattern, [name for _, name in socket.if_nameindex()])}
    if interfaces := _variable("GLOO_SOCKET_IFNAME"):
        return {"interface": interfaces.split(",")[0]}
    try:
        family, kind, _, _, master = socket.getaddrinfo(os.environ["MASTER_ADDR"], 1, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(master)  # sends nothing, but picks the route
            return {"hostname": probe.getsockname()[0]}
    except (KeyError, OSError):
        return {}
