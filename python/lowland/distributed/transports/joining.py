"""Ranks learn through PyTorch's store who shares a host, and set up the transport that fits."""

import json
import os
import socket
import time
from pathlib import Path
from typing import NamedTuple

import torch.distributed as dist

from lowland.distributed.errors import CollectiveError, name_ranks
from lowland.distributed.transports.interface import Transport
from lowland.distributed.transports.one_host import OneHost


class _Card(NamedTuple):
    host: str  # ranks can share memory if they have this in common
    token: str  # a host's first rank names the memory with it
    pid_space: str
    pid: int


def _namespace(kind: str) -> str:
    try:
        return os.readlink(f"/proc/self/ns/{kind}")
    except OSError:
        return ""


def _own_card() -> _Card:
    boot = Path("/proc/sys/kernel/random/boot_id")
    machine = f"{socket.gethostname()} {boot.read_text().strip() if boot.exists() else ''}"
    host = f"{machine} {_namespace('net')} {_namespace('user')} {os.geteuid()}"
    return _Card(host, os.urandom(16).hex(), f"{machine} {_namespace('pid')} {os.geteuid()}", os.getpid())


def _has_ended(pid: int) -> bool:
    try:
        os.kill(pid, 0)
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError as error:
        return isinstance(error, ProcessLookupError)


class _Roll:
    """The ranks that have announced themselves."""

    def __init__(self, store: dist.Store, rank: int, labels: list[int]) -> None:
        self._store, self._rank, self._labels = store, rank, labels
        self.cards = {rank: _own_card()}
        self._suspects: set[int] = set()
        self._next_look = 0.0
        store.set(f"card/{rank}", json.dumps(self.cards[rank]))

    def complete(self, timeout: float) -> None:
        deadline, pause = time.monotonic() + timeout, 0.001
        while True:
            for rank in range(len(self._labels)):
                if rank not in self.cards and self._store.check([f"card/{rank}"]):
                    self.cards[rank] = _Card(*json.loads(self._store.get(f"card/{rank}")))
            missing = [label for rank, label in enumerate(self._labels) if rank not in self.cards]
            if not missing:
                return
            self.watch()
            if time.monotonic() >= deadline:
                raise CollectiveError(
                    f"rank {self._labels[self._rank]} timed out after {timeout:g} s joining the group, "
                    f"waiting for {name_ranks(missing)}"
                )
            time.sleep(pause)
            pause = min(2 * pause, 0.002 * len(missing) + 0.01)

    def watch(self) -> None:
        """Raise if a rank has died. It takes two sightings, since a rank that has joined may end at once."""
        if time.monotonic() < self._next_look:
            return
        self._next_look = time.monotonic() + 0.1
        if self._suspects:
            raise CollectiveError(f"{name_ranks(sorted(self._suspects))} died while the group was joining")
        space = self.cards[self._rank].pid_space
        self._suspects = {
            self._labels[rank] for rank, card in self.cards.items() if card.pid_space == space and _has_ended(card.pid)
        }

    def hosts(self) -> list[list[int]]:
        hosts: dict[str, list[int]] = {}
        for rank, card in sorted(self.cards.items()):
            hosts.setdefault(card.host, []).append(rank)
        return list(hosts.values())


def fresh_store(store: dist.Store, rank: int) -> dist.Store:
    """A store can outlive a group, as torchrun's does, and then sees the same keys again."""
    return dist.PrefixStore(f"lowland/{store.add(f'lowland/joins/{rank}', 1)}", store)


def join(store: dist.Store, rank: int, labels: list[int], join_timeout: float, timeout: float) -> Transport:
    roll = _Roll(store, rank, labels)
    roll.complete(join_timeout)
    hosts = roll.hosts()
    neighbours = next(host for host in hosts if rank in host)
    local = OneHost(
        roll.cards[neighbours[0]].token,
        neighbours.index(rank),
        [labels[each] for each in neighbours],
        join_timeout,
        timeout,
        roll.watch,
    )
    if len(hosts) == 1:
        return local
    from lowland.distributed.transports.many_hosts import ManyHosts
    from lowland.distributed.transports.network import Network

    transport = ManyHosts(local, Network(store, rank, labels, hosts, local, join_timeout, timeout), hosts)
    transport.barrier()  # after which nobody needs the store, or the rank that serves it
    return transport
