"""Ranks learn through PyTorch's store who shares a host, and set up the transport that fits."""

import contextlib
import json
import os
import socket
import time
from pathlib import Path
from typing import NamedTuple

import torch.distributed as dist

from lowland.distributed.errors import CollectiveError, name_ranks
from lowland.distributed.interruption import interruptibly
from lowland.distributed.transports.interface import Transport
from lowland.distributed.transports.one_host import OneHost

_ROLL_KEY = "lowland/roll"


class _Card(NamedTuple):
    host: str  # ranks can share memory if they have this in common
    token: str  # a host's first rank names the memory with it
    pid_space: str
    pid: int
    size: int  # of the group


def _namespace(kind: str) -> str:
    try:
        return os.readlink(f"/proc/self/ns/{kind}")
    except OSError:
        return ""


def _own_card(size: int) -> _Card:
    boot = Path("/proc/sys/kernel/random/boot_id")
    machine = f"{socket.gethostname()} {boot.read_text().strip() if boot.exists() else ''}"
    host = f"{machine} {_namespace('net')} {_namespace('user')} {os.geteuid()}"
    return _Card(host, os.urandom(16).hex(), f"{machine} {_namespace('pid')} {os.geteuid()}", os.getpid(), size)


def _has_ended(pid: int) -> bool:
    try:
        os.kill(pid, 0)
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError as error:
        return isinstance(error, ProcessLookupError)


class _Roll:
    """The ranks that have announced themselves.

    A store can outlive a group, as torchrun's does, and then holds whatever earlier attempts left in it. So rank 0
    publishes the roll, and the others put their cards under the token of the card at its head. A rank believes a roll
    only once its own card is on it.
    """

    def __init__(self, store: dist.Store, rank: int, labels: list[int]) -> None:
        self._store, self._rank, self._labels = store, rank, labels
        self.cards = {rank: _own_card(len(labels))}
        self._published = b""  # the roll as it last stood in the store
        self._answered = ""  # the token under which this rank has put its card
        self._suspects: set[int] = set()
        self._next_look = 0.0

    def complete(self, timeout: float) -> None:
        deadline, pause = time.monotonic() + timeout, 0.001
        while True:
            interruptibly(self._answer if self._rank else self._call)
            for rank, card in self.cards.items():
                if card.size != len(self._labels):
                    raise CollectiveError(
                        f"ranks disagree: rank {self._rank} expects {len(self._labels)} ranks "
                        f"and rank {rank} expects {card.size}"
                    )
            missing = [label for rank, label in enumerate(self._labels) if rank not in self.cards]
            if not missing:
                return
            self.watch()
            if time.monotonic() >= deadline:
                raise CollectiveError(
                    f"rank {self._labels[self._rank]} timed out after {timeout:g} s joining the group, "
                    f"waiting for {name_ranks(missing if 0 in self.cards else missing[:1])}"
                )
            time.sleep(pause)
            pause = min(2 * pause, 0.002 * len(missing) + 0.01)

    def _call(self) -> None:
        for rank in range(len(self._labels)):
            key = f"lowland/{self.cards[0].token}/card/{rank}"
            if rank not in self.cards and self._store.check([key]):
                self.cards[rank] = _Card(*json.loads(self._store.get(key)))
        roll = json.dumps(self.cards)
        if roll.encode() != self._published:
            self._store.set(_ROLL_KEY, roll)
            self._published = roll.encode()

    def _answer(self) -> None:
        if not self._store.check([_ROLL_KEY]) or (roll := self._store.get(_ROLL_KEY)) == self._published:
            return
        self._published, own = roll, self.cards[self._rank]
        cards = {int(rank): _Card(*card) for rank, card in json.loads(roll).items()}
        self.cards = cards if cards.get(self._rank) == own else {self._rank: own}
        if cards[0].token != self._answered:
            self._answered = cards[0].token
            self._store.set(f"lowland/{self._answered}/card/{self._rank}", json.dumps(own))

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


def join(
    store: dist.Store, rank: int, labels: list[int], join_timeout: float, timeout: float
) -> tuple[Transport, dist.Store]:
    """Also returns a part of the store that no other attempt to form the group has used."""
    roll = _Roll(store, rank, labels)
    roll.complete(join_timeout)
    hosts, store = roll.hosts(), dist.PrefixStore(f"lowland/{roll.cards[0].token}", store)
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
        return local, store
    from lowland.distributed.transports.many_hosts import ManyHosts
    from lowland.distributed.transports.network import Network

    with contextlib.ExitStack() as on_failure:
        on_failure.callback(local.close)
        network = Network(store, rank, labels, hosts, local, join_timeout, timeout)
        on_failure.callback(network.close)
        on_failure.callback(local.abort, f"rank {labels[rank]} gave up while the group was joining")
        transport = ManyHosts(local, network, hosts)
        interruptibly(transport.barrier)  # after which nobody needs the store, or the rank that serves it
        on_failure.pop_all()
    return transport, store
