"""Checks that ranks are in the same call before data goes to Gloo or NCCL, which would hang or abort otherwise.

Within one host the C library does this as part of the call's first step.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lowland.device.tensors import dtype_name
from lowland.distributed.arithmetic import Reduction
from lowland.distributed.errors import CollectiveError, name_ranks


def describe(name: str, values: Tensor, *details: Reduction | str, counted: bool = True) -> str:
    contents = f"{values.numel()} x " * counted + dtype_name(values.dtype)
    return f"{name}({', '.join([contents, *(each if isinstance(each, str) else each.name for each in details)])})"


def lengths(tensors: Sequence[Tensor]) -> list[int]:
    return [tensor.numel() for tensor in tensors]


class Claims:
    """A table with a row a rank, which says what that rank is about to do."""

    def __init__(self, labels: list[int], row_of_rank: Sequence[int]) -> None:
        self._labels, self._order = labels, list(row_of_rank)
        counts = (np.int64, len(labels))
        fields = [("call", "S96"), ("gpu", "S48"), ("factor", np.float64), ("sends", counts), ("expects", counts)]
        self._table = np.zeros(len(labels), fields)
        self.rows = torch.from_numpy(self._table.view(np.uint8).reshape(len(labels), -1))

    def fill(
        self,
        rank: int,
        call: str,
        sends: list[int] | int = 0,
        expects: list[int] | int = 0,
        factor: float = 1.0,
        gpu: str = "",
    ) -> Tensor:
        """Write this rank's row, and return it."""
        self._table[self._order[rank]] = (call, gpu, factor, sends, expects)
        return self.rows[self._order[rank]]

    def column(self, name: str) -> np.ndarray:
        return self._table[name][self._order]

    def check(self) -> None:
        callers: dict[str, list[int]] = {}
        for label, call in zip(self._labels, self.column("call").tolist(), strict=True):
            callers.setdefault(call.decode(), []).append(label)
        if len(callers) > 1:
            raise CollectiveError(
                "ranks disagree: " + "; ".join(f"{name_ranks(ranks)} called {call}" for call, ranks in callers.items())
            )
        sends, expects = self.column("sends"), self.column("expects").T
        if (sends != expects).any():
            sender, receiver = np.argwhere(sends != expects)[0]
            raise CollectiveError(
                f"ranks disagree in {next(iter(callers))}: rank {self._labels[sender]} sends {sends[sender, receiver]} "
                f"elements to rank {self._labels[receiver]}, which expects {expects[sender, receiver]}"
            )
