"""Gloo's connections between hosts, with the handling of faults that Gloo lacks.

Gloo's waits cannot be interrupted and its errors name no rank. So a thread here keeps the time, the first ranks of the
hosts tell one another of a failure, and every rank then cuts its connections, which ends its waits.
"""

import contextlib
import threading
import time
from collections.abc import Iterable
from datetime import timedelta
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from lowland._core.collective import ctrl_c_ends_call, ctrl_c_presses
from lowland.device import shim
from lowland.distributed.errors import CollectiveError, name_ranks
from lowland.distributed.interruption import interruptibly
from lowland.distributed.settings import FOREVER, check_network_settings, network_address
from lowland.distributed.transports.one_host import OneHost

COLLECTIVE_TAG, _NEWS_TAG, _SILENT_TAG, FIRST_MESSAGE_TAG = range(4)
_NEWS_BYTES = 1024
_FAREWELL = "farewell"
_TICK_SECONDS = 0.05
# How long a vaguer explanation waits for a better one, and a finishing call for its last bytes.
GRACE_SECONDS = 0.6
_NEWS_SECONDS = 0.3  # to get news out, to all hosts together


class Transfer(NamedTuple):
    peer: int
    work: Any


class _Wait(NamedTuple):
    since: float
    peer: int
    activity: str
    presses: int  # of Ctrl-C, before it began
    work: Any


def _connect(store: dist.Store, rank: int, size: int, timeout: float) -> Any:
    check_network_settings()
    gloo: Any = dist.ProcessGroupGloo
    options = gloo._Options()
    address = network_address()
    options._devices = [gloo.create_device(**address) if address else gloo.create_default_device()]
    options._timeout = timedelta(seconds=timeout)
    options._threads = 1
    return gloo(dist.PrefixStore("gloo", store), rank, size, options)


class Network:
    def __init__(
        self,
        store: dist.Store,
        rank: int,
        labels: list[int],
        hosts: list[list[int]],
        local: OneHost,
        join_timeout: float,
        timeout: float,
    ) -> None:
        self.rank, self.labels, self.timeout, self._local = rank, labels, timeout, local
        self._gloo = interruptibly(lambda: _connect(store, rank, len(labels), join_timeout))
        self._strangers = [each for host in hosts if rank not in host for each in host]
        self._leaders = [host[0] for host in hosts if rank not in host] if local.rank == 0 else []
        self._waits: dict[int, _Wait] = {}  # by thread
        self._is_cut = False
        self._departed: set[int] = set()
        self._loss: tuple[float, str] | None = None  # when to report it, and how
        self._closing = threading.Event()
        self._listeners = [self._listen_to(leader) for leader in self._leaders]
        self._keeper = threading.Thread(target=self._keep_watch, name="lowland-hccl-watch", daemon=True)
        self._keeper.start()

    def start(self, is_send: bool, values: Tensor, peer: int, tag: int) -> Transfer:
        try:
            return Transfer(
                peer, (self._gloo.send if is_send else self._gloo.recv)([values.view(torch.uint8)], peer, tag)
            )
        except RuntimeError as error:
            raise self._explain(peer) from error

    def finish(self, transfers: Iterable[Transfer], activity: str) -> None:
        for peer, work in transfers:
            self._waits[threading.get_ident()] = _Wait(time.monotonic(), peer, activity, ctrl_c_presses(), work)
            try:
                if self._is_cut or not work.wait(timedelta(seconds=FOREVER)):
                    raise RuntimeError("the connections were cut")
            except RuntimeError as error:
                raise self._explain(peer) from error
            finally:
                del self._waits[threading.get_ident()]

    def fail(self, reason: str) -> CollectiveError:
        """Fail the group, unless it has failed already, and return the error that counts."""
        self._local.abort(reason)
        return CollectiveError(self._failure() or reason)

    def close(self) -> None:
        self._closing.set()
        for thread in [self._keeper, *self._listeners]:
            thread.join(5)

    def _failure(self) -> str | None:
        try:
            dead = self._local.dead_labels()
        except CollectiveError as error:
            return str(error)
        if dead:
            self._note_loss(f"{name_ranks(dead)} died")
        return None

    def _note_loss(self, reason: str) -> None:
        self._loss = self._loss or (time.monotonic() + GRACE_SECONDS, reason)

    def _explain(self, peer: int) -> CollectiveError:
        deadline = time.monotonic() + 2 * GRACE_SECONDS
        while time.monotonic() < deadline and peer not in self._departed and not self._failure():
            time.sleep(_TICK_SECONDS)
        return self.fail(
            f"rank {self.labels[peer]} {'left the group' if peer in self._departed else 'died, left or was cut off'}"
        )

    def _listen_to(self, leader: int) -> threading.Thread:
        news = torch.zeros(_NEWS_BYTES, dtype=torch.uint8, device="cpu")
        work = self._gloo.recv([news], leader, _NEWS_TAG)

        def listen() -> None:
            with contextlib.suppress(RuntimeError):
                work.wait(timedelta(seconds=FOREVER))
            text = news.numpy().tobytes().rstrip(b"\0").decode(errors="replace")
            if text == _FAREWELL:
                self._departed.add(leader)
            elif text:
                self._local.abort(text)
            else:
                self._note_loss(f"rank {self.labels[leader]} died or was cut off")

        thread = threading.Thread(target=listen, name="lowland-hccl-news", daemon=True)
        thread.start()
        return thread

    def _keep_watch(self) -> None:
        while not self._closing.wait(_TICK_SECONDS) and not self._failure():
            now = time.monotonic()
            if self._loss and now >= self._loss[0]:
                self.fail(self._loss[1])
            for since, peer, activity, presses, _ in list(self._waits.values()):
                if ctrl_c_ends_call(presses):
                    self.fail(f"rank {self.labels[self.rank]} was interrupted in {activity}")
                if now - since >= self.timeout + GRACE_SECONDS:
                    self.fail(
                        f"rank {self.labels[self.rank]} timed out after {self.timeout:g} s in {activity}, "
                        f"waiting for rank {self.labels[peer]}"
                    )
        self._announce(self._failure() or _FAREWELL)
        self._cut_connections()

    def _announce(self, text: str) -> None:
        news = torch.frombuffer(bytearray(text.encode()[:_NEWS_BYTES].ljust(_NEWS_BYTES, b"\0")), dtype=torch.uint8)
        sends = []
        for leader in self._leaders:
            with contextlib.suppress(RuntimeError):
                sends.append(self._gloo.send([news], leader, _NEWS_TAG))
        deadline = time.monotonic() + _NEWS_SECONDS
        for send in sends:
            with contextlib.suppress(RuntimeError):
                send.wait(timedelta(seconds=max(deadline - time.monotonic(), 0.001)))

    def _cut_connections(self) -> None:
        # A receive that times out makes Gloo close every connection. One from a rank that has gone fails sooner.
        for peer in self._strangers:
            with contextlib.suppress(RuntimeError):
                self._gloo.recv([torch.empty(1, device="cpu")], peer, _SILENT_TAG).wait(timedelta(milliseconds=1))
        # Gloo forgets a message that was half way through when its connection closed, and would wait for it for ever.
        self._is_cut = True
        for wait in list(self._waits.values()):
            shim.abort_work(wait.work)
