"""One rank's end of a group: orders its calls, stages their tensors and picks the engine that moves them."""

import atexit
import math
import multiprocessing.util
import os
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from lowland._core.cuda import wait_for_stream
from lowland.distributed.errors import CollectiveError
from lowland.distributed.interruption import CTRL_C_GRACE_SECONDS
from lowland.distributed.lane import Lane
from lowland.distributed.staging import Staging, held_backing
from lowland.distributed.transports.gpus import SeparateGpus
from lowland.distributed.transports.joining import join
from lowland.distributed.transports.one_host import OneHost
from lowland.distributed.work import DONE, Work

# Moves a call's data, given the engine and the staging to use. The engine is a Transport unless the call allows NCCL.
Move = Callable[[Any, Staging], None]

_EXIT_PATIENCE_SECONDS = 2.0
_open: list["Communicator"] = []


class Communicator:
    def __init__(self, store: dist.Store, rank: int, labels: list[int], join_timeout: float, timeout: float) -> None:
        self.rank, self.size, self.timeout, self._label = rank, len(labels), timeout, labels[rank]
        self.transport, self._store = join(store, rank, labels, join_timeout, timeout)
        self.one_host = self.transport if isinstance(self.transport, OneHost) else None
        self.lane = Lane(self.one_host is not None, lambda: self.transport.abort(f"rank {self._label} was interrupted"))
        self._gpus: SeparateGpus | None = None
        self._gpus_known = False
        self._was_interrupted = False  # in a wait for the GPU, so an orderly end of NCCL would wait too
        self._messages: dict[Work, bool] = {}  # whether each is a send; a program may drop the handle and the buffer
        self._prune_at = 1
        _open.append(self)
        if not self.one_host and multiprocessing.parent_process():
            # A forked child skips atexit, and other hosts would take its end for a death.
            multiprocessing.util.Finalize(None, _close_all, exitpriority=-1)

    def call(
        self, move: Move, sample: Tensor | None, outputs: Sequence[Tensor], asynchronous: bool, nccl_can: bool = False
    ) -> Work:
        """`sample` is one of the call's `backing` tensors, and says where they all are."""

        def on_host() -> None:
            staging = Staging(on_host=True)
            move(self.transport, staging)
            staging.finish()

        job = on_host
        if sample is not None and sample.is_cuda:
            stream = torch.cuda.current_stream(sample.device)

            def job() -> None:
                with torch.cuda.stream(stream):
                    gpus = self._separate_gpus(sample) if nccl_can else None
                    if gpus is None:  # or the first copy to the host would wait, deaf to Ctrl-C
                        self._wait_for(stream)
                    staging = Staging(on_host=gpus is None)
                    move(gpus or self.transport, staging)
                    staging.finish()
                    if asynchronous:
                        self._wait_for(stream)  # whoever waits may go on in another stream

        if asynchronous:
            return Work([self.lane.submit(job)], outputs)
        self.lane.run(job)
        return DONE

    def start_message(self, is_send: bool, tensor: Tensor, peer: int, tag: int) -> Work:
        staging = Staging(on_host=True)
        held = held_backing(tensor)
        if is_send and held.is_cuda:
            self._wait_for(torch.cuda.current_stream(held.device))
        buffer = (staging.source if is_send else staging.target)(held)
        request = self.transport.start_message(is_send, buffer, peer, tag)
        work = Work([request], [tensor], staging.finish, held=buffer)
        if len(self._messages) >= self._prune_at:
            self._forget_delivered()
            self._prune_at = 2 * len(self._messages) + 1
        self._messages[work] = is_send
        return work

    def finish_messages(self) -> None:
        for work in self._messages.copy():
            try:
                work.wait()
            finally:
                if work.is_completed():
                    self._messages.pop(work, None)

    def set_timeout(self, seconds: float) -> None:
        self.timeout = seconds
        self.transport.set_timeout(seconds)

    def close(self, patience: float) -> None:
        """Give calls and sends in flight `patience` seconds to end. Any that remain fail the group."""
        if self not in _open:
            return
        _open.remove(self)
        if isinstance(sys.exception(), KeyboardInterrupt):
            patience = min(patience, CTRL_C_GRACE_SECONDS)
        deadline = time.monotonic() + patience
        try:
            while self._is_busy() and time.monotonic() < deadline:
                time.sleep(0.001)
        finally:
            orderly = patience > 0 and not self._is_busy()
            if not orderly:
                self.transport.abort(
                    f"rank {self._label} {'left with calls in flight' if patience else 'aborted the group'}"
                )
            if self._gpus:
                self._gpus.close(orderly and not self._was_interrupted)
            self._forget_delivered()  # which lets go of the group
            self.transport.close()
            self.lane.close(_EXIT_PATIENCE_SECONDS)
            self._forget_delivered()

    def _wait_for(self, stream: torch.cuda.Stream) -> None:
        reason = f"rank {self._label} was interrupted"
        try:
            if not wait_for_stream(stream.device_index, stream.cuda_stream):
                raise CollectiveError(reason)
        except BaseException:
            self.transport.abort(reason)
            self._was_interrupted = True
            raise
        stream.synchronize()  # which raises a fault as PyTorch does

    def _forget_delivered(self) -> None:
        for work in self._messages.copy():
            if work.is_completed():
                self._messages.pop(work, None)

    def _is_busy(self) -> bool:
        return self.lane.has_work_elsewhere() or any(
            is_send and not work.is_completed() for work, is_send in self._messages.copy().items()
        )

    def _separate_gpus(self, sample: Tensor) -> SeparateGpus | None:
        if self not in _open and not self.lane.tasks:
            raise CollectiveError("the group has been destroyed")
        if not self._gpus_known:
            self._gpus = SeparateGpus.if_possible(self.transport, self._store, sample, self.timeout)
            self._gpus_known = True
        return self._gpus


def synchronize() -> None:
    """Wait for this process's asynchronous collectives and messages, and raise the error of one that failed unheard."""
    for communicator in _open.copy():
        communicator.lane.drain()
        communicator.finish_messages()


@atexit.register
def _close_all() -> None:
    interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    deadline = time.monotonic() + (CTRL_C_GRACE_SECONDS if interrupted else math.inf)
    for communicator in list(_open):
        communicator.close(min(_EXIT_PATIENCE_SECONDS, max(deadline - time.monotonic(), 0.001)))


os.register_at_fork(after_in_child=_open.clear)
