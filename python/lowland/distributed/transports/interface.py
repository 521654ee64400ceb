"""What the process group needs from whatever moves its data.

Tensors are flat, contiguous and, within a call, of one dtype. Lists have an entry a rank. Calls block.
"""

from collections.abc import Sequence
from typing import Protocol

from torch import Tensor

from lowland.distributed.arithmetic import Quantised, Reduction


class Request(Protocol):
    def wait(self) -> bool: ...

    def test(self) -> bool:
        """Whether it is complete. Raises if it has failed."""


class Collectives(Protocol):
    """The calls that a GPU engine can also take."""

    def all_reduce(self, values: Tensor, reduction: Reduction) -> None: ...
    def reduce_scatter(self, output: Tensor, inputs: Sequence[Tensor], reduction: Reduction) -> None: ...
    def broadcast(self, values: Tensor, root: int) -> None: ...
    def all_gather(self, outputs: Sequence[Tensor], source: Tensor) -> None: ...
    def all_to_all(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> None: ...
    def quant_sum(self, output: Tensor, source: Quantised, scatter: bool) -> None: ...


class Transport(Collectives, Protocol):
    """Works on host memory."""

    rank: int
    labels: list[int]  # the number by which errors name each rank: its rank in the default group

    def barrier(self) -> None: ...
    def reduce(self, values: Tensor, reduction: Reduction, root: int) -> None: ...

    def gather(self, outputs: Sequence[Tensor], source: Tensor, root: int) -> None:
        """The list is empty except on the root, as in `scatter`."""

    def scatter(self, output: Tensor, inputs: Sequence[Tensor], root: int) -> None: ...
    def start_message(self, is_send: bool, values: Tensor, peer: int, tag: int) -> Request: ...
    def set_timeout(self, seconds: float) -> None: ...
    def abort(self, reason: str) -> None: ...
    def close(self) -> None: ...
