"""One rank's end of a group: joins it, ends it, and moves the data that is on a GPU or leaves the host.

The back end in src/torch calls it, one collective at a time, with flat tensors that do not overlap.
"""

import atexit
import itertools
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
from lowland.check import watch
from lowland.device import shim
from lowland.device.tensors import backing
from lowland.distributed import settings
from lowland.distributed.arithmetic import REDUCTIONS
from lowland.distributed.errors import CollectiveError
from lowland.distributed.interruption import CTRL_C_GRACE_SECONDS
from lowland.distributed.messages import Message, Messages
from lowland.distributed.tensors import carrier, check_tensors, encoding_of
from lowland.distributed.transports.gpus import SeparateGpus, nccl_can
from lowland.distributed.transports.joining import join
from lowland.distributed.transports.one_host import OneHost
from lowland.group_names import CommName

# Moves a call's data, given an engine, its outputs and its inputs. The engine is a Transport, or else SeparateGpus.
Move = Callable[[Any, Sequence[Tensor], Sequence[Tensor]], None]

_EXIT_PATIENCE_SECONDS = 2.0
_unnamed = (f"made_by_hand_{number}" for number in itertools.count())
_open: dict["Communicator", Any] = {}  # with the back end of each, which PyTorch holds only as its base class


class Communicator:
    vet = staticmethod(encoding_of)

    def __init__(self, store: dist.Store, rank: int, size: int, options: settings.Options) -> None:
        settings.check_variables()
        labels = settings.rank_labels(options, rank, size)
        self.timeout, self._label = settings.call_timeout(options), labels[rank]
        self.transport, self._store = join(store, rank, labels, settings.join_timeout(options), self.timeout)
        self.host_group = self.transport.group if isinstance(self.transport, OneHost) else None
        self.vets_every_call = bool(watch.current and watch.current.chip)  # against Ascend's limits
        self.name = CommName(f"group_name_{options.group_id or next(_unnamed)}")
        self._gpus: SeparateGpus | None = None
        self._gpus_known = self._is_closed = False
        self._was_interrupted = False  # in a wait for the GPU, so an orderly end of NCCL would wait too
        self._messages = Messages()

    def open(self, backend: Any) -> None:
        _open[self] = backend
        if not self.host_group and multiprocessing.parent_process():
            # A forked child skips atexit, and other hosts would take its end for a death.
            multiprocessing.util.Finalize(None, _close_all, exitpriority=-1)

    # ---- Calls

    def move(
        self, name: str, outputs: Sequence[Tensor], inputs: Sequence[Tensor], op: int, factor: float, root: int
    ) -> None:
        """`name` is a Transport's method. A call in place has its buffer as an output if this rank writes it."""
        reduction = REDUCTIONS[op]._replace(factor=factor)

        def move(engine: Any, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
            first = next(iter((*outputs, *inputs)), None)
            arguments = {
                "barrier": (),
                "all_reduce": (first, reduction),
                "reduce": (first, reduction, root),
                "reduce_scatter": (first, inputs, reduction),
                "broadcast": (first, root),
                "all_gather": (outputs, *inputs),
                "all_to_all": (outputs, inputs),
                "gather": (outputs, *inputs, root),
                "scatter": (first, inputs, root),
            }
            getattr(engine, name)(*arguments[name])

        suits_nccl = bool(outputs or inputs) and nccl_can(name, (outputs or inputs)[0].dtype, reduction)
        self.move_with(move, outputs, inputs, suits_nccl, reads_outputs=name in ("all_reduce", "reduce"))

    def move_with(
        self,
        move: Move,
        outputs: Sequence[Tensor],
        inputs: Sequence[Tensor],
        suits_nccl: bool = True,
        reads_outputs: bool = False,
    ) -> None:
        outputs, inputs = ([each.view(carrier(each.dtype)) for each in side] for side in (outputs, inputs))
        sample = next((each for each in (*outputs, *inputs) if not each.is_cpu), None)
        if sample is None:
            return move(self.transport, outputs, inputs)
        if suits_nccl and (gpus := self._separate_gpus(sample)):
            return move(gpus, outputs, inputs)
        self.wait_for_gpu(sample)  # or the first copy to the host would wait, deaf to Ctrl-C
        results = [each.cpu() if reads_outputs else torch.empty_like(each, device="cpu") for each in outputs]
        move(self.transport, results, [each.cpu() for each in inputs])
        for output, result in zip(outputs, results, strict=True):
            output.copy_(result)

    def barrier_within(self, seconds: float) -> Move:
        def move(engine: Any, *_: Sequence[Tensor]) -> None:
            engine.set_timeout(seconds)
            try:
                engine.barrier()
            finally:
                engine.set_timeout(self.timeout)

        return move

    def start_message(self, is_send: bool, tensor: Tensor, peer: int, tag: int) -> Message:
        check_tensors([tensor])
        held = shim.holding_memory(backing(tensor))  # as on a card, a program may free the tensor now
        if is_send and not held.is_cpu:
            self.wait_for_gpu(held)
        self._messages.add(message := Message(self.transport, is_send, held, peer, tag))
        return message

    def wait_for_gpu(self, sample: Tensor) -> None:
        """For the current stream of its GPU."""
        stream = torch.cuda.current_stream(sample.device)
        try:
            if not wait_for_stream(stream.device_index, stream.cuda_stream):
                raise CollectiveError(f"rank {self._label} was interrupted")
        except BaseException:
            self.interrupt()
            self._was_interrupted = True
            raise
        stream.synchronize()  # which raises a fault as PyTorch does

    def _separate_gpus(self, sample: Tensor) -> SeparateGpus | None:
        if self._is_closed:
            raise CollectiveError("the group has been destroyed")
        if not self._gpus_known:
            self._gpus = SeparateGpus.if_possible(self.transport, self._store, sample, self.timeout)
            self._gpus_known = True
        return self._gpus

    # ---- The group

    def set_timeout(self, seconds: float) -> None:
        self.timeout = seconds
        self.transport.set_timeout(seconds)

    def interrupt(self) -> None:
        self.transport.abort(f"rank {self._label} was interrupted")

    def shutdown(self) -> None:
        self.close(self.timeout)

    def abort(self) -> None:
        self.close(0)

    def close(self, patience: float) -> None:
        """Give calls and sends in flight `patience` seconds to end. Any that remain fail the group."""
        if (backend := _open.pop(self, None)) is None:
            return
        self.name.withdraw(backend)
        if isinstance(sys.exception(), KeyboardInterrupt):
            patience = min(patience, CTRL_C_GRACE_SECONDS)

        def is_busy() -> bool:
            return backend._is_busy() or self._messages.has_unsent()

        deadline = time.monotonic() + patience
        try:
            while is_busy() and time.monotonic() < deadline:
                time.sleep(0.001)
        finally:
            orderly, self._is_closed = patience > 0 and not is_busy(), True
            if not orderly:
                self.transport.abort(
                    f"rank {self._label} {'left with calls in flight' if patience else 'aborted the group'}"
                )
            if self._gpus:
                self._gpus.close(orderly and not self._was_interrupted)
            self._messages.forget_delivered()  # which lets go of the group
            self.transport.close()
            backend._end_thread(int(1000 * _EXIT_PATIENCE_SECONDS))
            self._messages.forget_delivered()


def synchronize() -> None:
    """Wait for this process's asynchronous collectives and messages, and raise the error of one that failed unheard."""
    for communicator, backend in _open.copy().items():
        backend._drain()
        communicator._messages.wait()


@atexit.register
def _close_all() -> None:
    interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    deadline = time.monotonic() + (CTRL_C_GRACE_SECONDS if interrupted else math.inf)
    for communicator in list(_open):
        communicator.close(min(_EXIT_PATIENCE_SECONDS, max(deadline - time.monotonic(), 0.001)))


os.register_at_fork(after_in_child=_open.clear)
