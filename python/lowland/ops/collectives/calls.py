"""The blocking collectives that fused operators make, on a group's back end and on dense tensors."""

from typing import Any

import torch.distributed as dist
from torch import Tensor

_c10d: Any = dist.distributed_c10d


def _blocking(options: Any) -> Any:
    options.asyncOp = False
    return options


def summed(backend: Any, values: Tensor) -> Tensor:
    """In place."""
    backend.allreduce([values], _blocking(_c10d.AllreduceOptions()))
    return values


def gathered(backend: Any, rows: Tensor) -> Tensor:
    """The ranks' rows, end to end."""
    whole = rows.new_empty(backend.size() * len(rows), *rows.shape[1:])
    backend._all_gather_uneven(whole, rows, [], False)
    return whole


def own_rows_summed(backend: Any, rows: Tensor) -> Tensor:
    """This rank's equal share of the rows of the sum."""
    own = rows.new_empty(len(rows) // backend.size(), *rows.shape[1:])
    backend._reduce_scatter_uneven(own, rows, [], _blocking(_c10d.ReduceScatterOptions()))
    return own
