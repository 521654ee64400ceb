"""Collectives on GPU memory through NCCL, for groups in which every rank has a GPU of its own."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from lowland._core import collective as core
from lowland.distributed.arithmetic import Quantised, Reduction, narrow, widen
from lowland.distributed.errors import CollectiveError
from lowland.distributed.interruption import interruptibly
from lowland.distributed.transports.agreement import Claims, describe, lengths
from lowland.distributed.transports.interface import Transport

_INTEGERS = (torch.int8, torch.uint8, torch.int32, torch.int64)


def nccl_can(call: str, dtype: torch.dtype, reduction: Reduction) -> bool:
    if call not in ("all_reduce", "reduce_scatter"):
        return call in ("broadcast", "all_gather", "all_to_all")
    if dtype.is_floating_point:  # NCCL's MIN and MAX drop a NaN
        return reduction.code not in (core.REDUCE_MIN, core.REDUCE_MAX)
    return dtype in _INTEGERS and reduction.name in ("SUM", "PRODUCT", "MIN", "MAX")


def _gpu_of(tensor: Tensor) -> str:
    return str(torch.cuda.get_device_properties(tensor.device).uuid)


def _as_bytes(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [tensor.view(torch.uint8) for tensor in tensors]


def _with_op(options: Any, reduction: Reduction) -> Any:
    options.reduceOp = getattr(dist.ReduceOp, reduction.name)
    return options


class SeparateGpus:
    def __init__(self, host: Transport, engine: Any, gpu_of: Callable[[Tensor], str]) -> None:
        """`engine` is a c10d back end over the same ranks as `host`, through which they first agree on each call."""
        self._host, self._engine, self._gpu_of = host, engine, gpu_of
        self._size = len(host.labels)
        self._claims = Claims(host.labels, range(self._size))
        self._gpus: list[bytes] = []

    @classmethod
    def if_possible(cls, host: Transport, store: dist.Store, sample: Tensor, timeout: float) -> "SeparateGpus | None":
        """Collective. None if two ranks share a GPU, which NCCL refuses."""
        size = len(host.labels)
        claims = Claims(host.labels, range(size))
        host.all_gather(claims.rows.unbind(), claims.fill(host.rank, "", gpu=_gpu_of(sample)))
        if len(set(claims.column("gpu").tolist())) < size or not dist.is_nccl_available():
            return None
        nccl: Any = dist.ProcessGroupNCCL
        options = nccl.Options()
        options._timeout = timedelta(seconds=timeout)
        engine = nccl(dist.PrefixStore("nccl", store), host.rank, size, options)
        interruptibly(lambda: engine.eager_connect_single_device(sample.device))  # or the first call would, unstoppably
        return cls(host, engine, _gpu_of)

    def all_reduce(self, values: Tensor, reduction: Reduction) -> None:
        self._agree(describe("all_reduce", values, reduction), values)
        wide, how = widen(values, reduction)
        self._engine.allreduce([wide], _with_op(dist.AllreduceOptions(), how)).wait()
        narrow(values, wide, reduction, self._size)

    def reduce_scatter(self, output: Tensor, inputs: Sequence[Tensor], reduction: Reduction) -> None:
        self._agree(
            describe("reduce_scatter", output, reduction, counted=False), output, lengths(inputs), output.numel()
        )
        parts, hows = zip(*(widen(part, reduction) for part in inputs), strict=True)
        wide = torch.empty_like(parts[self._host.rank])
        self._engine.reduce_scatter([wide], [list(parts)], _with_op(dist.ReduceScatterOptions(), hows[0])).wait()
        narrow(output, wide, reduction, self._size)

    def broadcast(self, values: Tensor, root: int) -> None:
        self._agree(describe("broadcast", values, f"root {self._host.labels[root]}"), values)
        options = dist.BroadcastOptions()
        options.rootRank = root
        self._engine.broadcast(_as_bytes([values]), options).wait()

    def all_gather(self, outputs: Sequence[Tensor], source: Tensor) -> None:
        self._agree(describe("all_gather", source, counted=False), source, source.numel(), lengths(outputs))
        self._engine.allgather([_as_bytes(outputs)], _as_bytes([source])).wait()

    def all_to_all(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
        self._agree(describe("all_to_all", inputs[0], counted=False), inputs[0], lengths(inputs), lengths(outputs))
        self._exchange(outputs, inputs)

    def quant_sum(self, output: Tensor, source: Quantised, scatter: bool) -> None:
        self._agree(source.describe_sum(output.dtype, scatter), output)
        blocks = output.numel() // source.block
        offers = [
            source.blocks(rank * blocks, (rank + 1) * blocks) if scatter else source for rank in range(self._size)
        ]
        terms = [source.empty(blocks) for _ in offers]
        self._exchange([term.codes for term in terms], [offer.codes for offer in offers])
        self._exchange([term.scales for term in terms], [offer.scales for offer in offers])
        total = terms[0].dequantise()
        for term in terms[1:]:
            total += term.dequantise()
        output.copy_(total)

    def close(self, orderly: bool) -> None:
        (self._engine.shutdown if orderly else self._engine.abort)()

    def _exchange(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
        self._engine.alltoall(_as_bytes(outputs), _as_bytes(inputs), dist.AllToAllOptions()).wait()

    def _agree(self, call: str, sample: Tensor, sends: list[int] | int = 0, expects: list[int] | int = 0) -> None:
        claims = self._claims
        self._host.all_gather(
            claims.rows.unbind(), claims.fill(self._host.rank, call, sends, expects, gpu=self._gpu_of(sample))
        )
        claims.check()
        gpus = claims.column("gpu").tolist()
        self._gpus = self._gpus or gpus
        for label, first, now in zip(self._host.labels, self._gpus, gpus, strict=True):
            if now != first:
                raise CollectiveError(f"rank {label} called {call} on another GPU than in the group's first call")
