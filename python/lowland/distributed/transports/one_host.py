"""The ranks of one host: the C library, given tensors."""

import math
from collections.abc import Callable, Sequence

from torch import Tensor

from lowland._core import collective as core
from lowland.distributed.arithmetic import DTYPES, Quantised, Reduction, span
from lowland.distributed.errors import CollectiveError
from lowland.distributed.transports.interface import Request


def _spans(tensors: Sequence[Tensor]) -> list[tuple[int, int]]:
    return [(tensor.data_ptr(), tensor.numel()) for tensor in tensors]


def _milliseconds(seconds: float) -> int:
    return max(1, math.ceil(seconds * 1000))


class OneHost:
    def __init__(
        self, name: str, rank: int, labels: list[int], join_timeout: float, timeout: float, watch: Callable[[], None]
    ) -> None:
        """`watch` is called now and then until all have joined, and may raise."""
        self.rank, self.labels = rank, labels
        self.group = core.Group(
            name, rank, labels, _milliseconds(join_timeout), _milliseconds(timeout), CollectiveError, watch
        )

    def barrier(self) -> None:
        self.group.barrier()

    def all_reduce(self, values: Tensor, reduction: Reduction) -> None:
        self.group.all_reduce(values.data_ptr(), values.numel(), DTYPES[values.dtype], reduction.code, reduction.factor)

    def reduce(self, values: Tensor, reduction: Reduction, root: int) -> None:
        self.group.reduce(span(values), DTYPES[values.dtype], reduction.code, reduction.factor, root)

    def reduce_scatter(self, output: Tensor, inputs: Sequence[Tensor], reduction: Reduction) -> None:
        assert output.numel() == inputs[self.rank].numel()
        self.group.reduce_scatter(
            output.data_ptr(), _spans(inputs), DTYPES[output.dtype], reduction.code, reduction.factor
        )

    def broadcast(self, values: Tensor, root: int) -> None:
        self.group.broadcast(span(values), DTYPES[values.dtype], root)

    def all_gather(self, outputs: Sequence[Tensor], source: Tensor) -> None:
        self.group.all_gather(_spans(outputs), span(source), DTYPES[source.dtype])

    def all_to_all(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
        self.group.all_to_all(_spans(outputs), _spans(inputs), DTYPES[inputs[0].dtype])

    def gather(self, outputs: Sequence[Tensor], source: Tensor, root: int) -> None:
        self.group.gather(_spans(outputs) or None, span(source), DTYPES[source.dtype], root)

    def scatter(self, output: Tensor, inputs: Sequence[Tensor], root: int) -> None:
        self.group.scatter(span(output), _spans(inputs) or None, DTYPES[output.dtype], root)

    def quant_sum(self, output: Tensor, source: Quantised, scatter: bool) -> None:
        self.group.quant_sum(
            output.data_ptr(), source.addresses(), source.codes.numel(), source.format(output.dtype), scatter
        )

    def start_message(self, is_send: bool, values: Tensor, peer: int, tag: int) -> Request:
        return self.group.start_message(is_send, span(values), DTYPES[values.dtype], peer, tag)

    def dead_labels(self) -> list[int]:
        """The ranks that ended without leaving. Raises if the group has failed."""
        dead = self.group.health()
        return [label for rank, label in enumerate(self.labels) if dead >> rank & 1]

    def set_timeout(self, seconds: float) -> None:
        self.group.set_timeout(_milliseconds(seconds))

    def abort(self, reason: str) -> None:
        self.group.abort(reason)

    def close(self) -> None:
        self.group.close(f"rank {self.labels[self.rank]} left the group with calls in flight")
