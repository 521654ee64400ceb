"""The calls of PyTorch's ProcessGroup, over a Communicator. Arguments are checked here, before any data moves."""

import dataclasses
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from lowland.check import watch
from lowland.check.watch import has_ascend_limits
from lowland.distributed import parts, settings
from lowland.distributed.arithmetic import SUM, Reduction, check_reducible, reduction_of
from lowland.distributed.backend import Backend
from lowland.distributed.communicator import Move
from lowland.distributed.direct import Direct
from lowland.distributed.staging import Staging, check_tensors, held_backing
from lowland.distributed.transports.gpus import nccl_can_reduce
from lowland.distributed.transports.interface import Collectives, Transport
from lowland.distributed.work import DONE, Work
from lowland.errors import ArgumentError


def _single(tensors: Any) -> Any:
    """The interface wraps a tensor, or a list of them, in a list with an entry a device."""
    if type(tensors) is not list and isinstance(tensors, Tensor):  # the second test alone is slow
        return tensors
    if len(tensors) != 1:
        raise ArgumentError(f"a rank passes one tensor to a call, not {len(tensors)}")
    return tensors[0]


def _single_list(lists: Sequence[Any]) -> Sequence[Tensor]:
    return lists if not lists or isinstance(lists[0], Tensor) else _single(lists)


@has_ascend_limits
def _reduction(options: Any, tensor: Tensor) -> Reduction:
    reduction = SUM if options is None else reduction_of(getattr(options, "reduceOp", options))
    if tensor.is_complex() and reduction.name not in ("SUM", "AVG", "PREMUL_SUM"):
        raise NotImplementedError(f"cannot reduce complex numbers with {reduction.name}")
    check_reducible(tensor.dtype.to_real(), reduction)
    return reduction


def _blocks(options: Any) -> bool:
    return not getattr(options, "asyncOp", True)


@has_ascend_limits
def _backings(*tensors: Tensor) -> list[Tensor]:
    check_tensors(tensors)
    return [held_backing(tensor) for tensor in tensors]


class ProcessGroupHCCL(Backend):
    def __init__(self, store: dist.Store, rank: int, size: int, options: settings.Options | None = None) -> None:
        super().__init__(store, rank, size, options)
        host = self._communicator.one_host
        is_held_to_limits = watch.current and watch.current.chip  # which the general way does
        self._direct = Direct(host, self._communicator.lane) if host and not is_held_to_limits else None

    # ---- Reductions

    def allreduce(self, tensors: Any, opts: Any = None, op: Any = None) -> Work:
        tensor = _single(tensors)
        if self._direct and _blocks(opts) and self._direct.all_reduce(tensor, opts.reduceOp):
            return DONE
        return self.allreduce_coalesced([tensor], op if opts is None else opts)

    def allreduce_coalesced(self, tensors: Sequence[Tensor], opts: Any = None) -> Work:
        calls = [(_backings(tensor)[0], _reduction(opts, tensor)) for tensor in tensors]

        def move(engine: Collectives, staging: Staging) -> None:
            for values, reduction in calls:
                engine.all_reduce(staging.target(values, keep_values=True), reduction)

        nccl_can = all(values.is_cuda and nccl_can_reduce(values.dtype, reduction) for values, reduction in calls)
        return self._call(move, calls[0][0] if calls else None, tensors, opts, nccl_can)

    def reduce(self, tensors: Any, opts: Any = None, op: Any = None, root: int | None = None) -> Work:
        tensor, root = _single(tensors), self._root(opts, root)
        (values,), reduction = _backings(tensor), _reduction(opts if hasattr(opts, "reduceOp") else op, tensor)

        def move(engine: Transport, staging: Staging) -> None:
            buffer = staging.target(values, keep_values=True) if root == self._rank else staging.source(values)
            engine.reduce(buffer, reduction, root)

        return self._call(move, values, [tensor], opts)

    def reduce_scatter(self, outputs: Any, inputs: Any, opts: Any = None, op: Any = None) -> Work:
        output, inputs = _single(outputs), _single_list(inputs)
        (result, *terms), reduction = _backings(output, *inputs), _reduction(op if opts is None else opts, output)
        fits = len(terms) == self._size and terms[self._rank].numel() == result.numel()
        lengths = [term.numel() for term in terms]
        if not fits and (len(set(lengths)) != 1 or sum(lengths) != self._size * result.numel()):
            parts.check_list(terms, self._size, "input")
            raise ArgumentError(
                f"the output has {result.numel()} elements, and this rank's input {terms[self._rank].numel()}"
            )

        def move(engine: Collectives, staging: Staging) -> None:
            target, sources = staging.target(result), staging.sources(terms)
            cut = sources if fits else parts.cut(torch.cat(sources), [1] * self._size)
            engine.reduce_scatter(*parts.to_scatter(target, cut, self._rank), reduction)

        return self._call(move, result, [output], opts, nccl_can_reduce(result.dtype, reduction))

    def reduce_scatter_single(self, output: Tensor, source: Tensor, opts: Any = None) -> Work:
        if self._direct and _blocks(opts) and self._direct.reduce_scatter(output, source, opts.reduceOp):
            return DONE
        return self.reduce_scatter_single_coalesced([output], [source], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], opts: Any = None
    ) -> Work:
        for output, source in zip(outputs, inputs, strict=True):
            parts.check_multiple(source, output, self._size, "input")
        return self._reduce_scatter_rows(outputs, inputs, [1] * self._size, opts)

    def reduce_scatter_tensor_uneven(
        self, output: Tensor, source: Tensor, input_split_sizes: Sequence[int] | None, opts: Any = None
    ) -> Work:
        rows = parts.split_rows(source, input_split_sizes, self._size)
        own_length = source.numel() // (sum(rows) or 1) * rows[self._rank]
        if output.numel() != own_length:
            raise ArgumentError(f"the output has {output.numel()} elements, and this rank's part {own_length}")
        return self._reduce_scatter_rows([output], [source], rows, opts)

    def _reduce_scatter_rows(
        self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], rows: list[int], opts: Any
    ) -> Work:
        calls = [(_backings(*pair), _reduction(opts, pair[0])) for pair in zip(outputs, inputs, strict=True)]

        def move(engine: Collectives, staging: Staging) -> None:
            for (result, terms), reduction in calls:
                cut = parts.cut(staging.source(terms), rows)
                engine.reduce_scatter(*parts.to_scatter(staging.target(result), cut, self._rank), reduction)

        nccl_can = all(pair[0].is_cuda and nccl_can_reduce(pair[0].dtype, reduction) for pair, reduction in calls)
        return self._call(move, calls[0][0][0] if calls else None, outputs, opts, nccl_can)

    # ---- Copies

    def broadcast(self, tensors: Any, opts: Any = None, root: int | None = None) -> Work:
        tensor, root = _single(tensors), self._root(opts, root)
        if self._direct and _blocks(opts) and self._direct.broadcast(tensor, root):
            return DONE
        (values,) = _backings(tensor)

        def move(engine: Collectives, staging: Staging) -> None:
            engine.broadcast(staging.source(values) if root == self._rank else staging.target(values), root)

        return self._call(move, values, [tensor], opts, nccl_can=True)

    def allgather(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        outputs = _single_list(outputs)
        parts.check_list(outputs, self._size, "output")
        source, *results = _backings(_single(inputs), *outputs)

        def move(engine: Collectives, staging: Staging) -> None:
            engine.all_gather(*parts.to_gather(staging.targets(results), staging.source(source), self._rank))

        return self._call(move, source, outputs, opts, nccl_can=True)

    def allgather_coalesced(
        self, outputs: Sequence[Sequence[Tensor]], inputs: Sequence[Tensor], opts: Any = None
    ) -> Work:
        """`outputs` has a list for each rank."""
        if len(outputs) != self._size or any(len(each) != len(inputs) for each in outputs):
            raise ArgumentError(f"expected {self._size} output lists, each of {len(inputs)} tensors")
        works = [self.allgather([each[index] for each in outputs], source, opts) for index, source in enumerate(inputs)]
        return Work(works, [tensor for each in outputs for tensor in each])

    def all_gather_single(self, output: Tensor, source: Tensor, opts: Any = None) -> Work:
        if self._direct and _blocks(opts) and self._direct.all_gather(output, source):
            return DONE
        return self.all_gather_single_coalesced([output], [source], opts)

    def all_gather_single_coalesced(
        self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], opts: Any = None
    ) -> Work:
        for output, source in zip(outputs, inputs, strict=True):
            parts.check_multiple(output, source, self._size, "output")
        return self._all_gather_rows(outputs, inputs, [1] * self._size, opts)

    def all_gather_into_tensor_uneven(
        self, output: Tensor, source: Tensor, output_split_sizes: Sequence[int] | None, opts: Any = None
    ) -> Work:
        return self._all_gather_rows([output], [source], parts.split_rows(output, output_split_sizes, self._size), opts)

    def _all_gather_rows(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], rows: list[int], opts: Any) -> Work:
        pairs = [_backings(*pair) for pair in zip(outputs, inputs, strict=True)]

        def move(engine: Collectives, staging: Staging) -> None:
            for result, source in pairs:
                cut = parts.cut(staging.target(result), rows)
                engine.all_gather(*parts.to_gather(cut, staging.source(source), self._rank))

        return self._call(move, pairs[0][0] if pairs else None, outputs, opts, all(pair[0].is_cuda for pair in pairs))

    def gather(self, outputs: Any, inputs: Any, opts: Any = None, root: int | None = None) -> Work:
        root = self._root(opts, root)
        outputs = self._roots_list(outputs, root, "output")
        source, *results = _backings(_single(inputs), *outputs)

        def move(engine: Transport, staging: Staging) -> None:
            engine.gather(*parts.to_gather(staging.targets(results), staging.source(source), root), root)

        return self._call(move, source, outputs, opts)

    def gather_single(self, output: Tensor, source: Tensor, opts: Any = None) -> Work:
        root = self._root(opts, None)
        if root != self._rank:
            return self.gather([], source, opts)
        parts.check_multiple(output, source, self._size, "output")
        result, values = _backings(output, source)

        def move(engine: Transport, staging: Staging) -> None:
            cut = parts.cut(staging.target(result), [1] * self._size)
            engine.gather(*parts.to_gather(cut, staging.source(values), root), root)

        return self._call(move, values, [output], opts)

    def scatter(self, outputs: Any, inputs: Any, opts: Any = None, root: int | None = None) -> Work:
        output, root = _single(outputs), self._root(opts, root)
        result, *sources = _backings(output, *self._roots_list(inputs, root, "input"))

        def move(engine: Transport, staging: Staging) -> None:
            engine.scatter(*parts.to_scatter(staging.target(result), staging.sources(sources), root), root)

        return self._call(move, result, [output], opts)

    def alltoall(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], opts: Any = None) -> Work:
        parts.check_list(outputs, self._size, "output")
        parts.check_list(inputs, self._size, "input")
        both = _backings(*outputs, *inputs)

        def move(engine: Collectives, staging: Staging) -> None:
            targets = staging.targets(both[: self._size])
            engine.all_to_all(targets, parts.apart_from(targets, staging.sources(both[self._size :])))

        return self._call(move, both[0], outputs, opts, nccl_can=True)

    def all_to_all_single(
        self,
        output: Tensor,
        source: Tensor,
        output_split_sizes: Sequence[int],
        input_split_sizes: Sequence[int],
        opts: Any = None,
    ) -> Work:
        output_rows = parts.split_rows(output, output_split_sizes, self._size)
        input_rows = parts.split_rows(source, input_split_sizes, self._size)
        result, values = _backings(output, source)

        def move(engine: Collectives, staging: Staging) -> None:
            target = staging.target(result)
            (flat,) = parts.apart_from([target], [staging.source(values)])
            engine.all_to_all(parts.cut(target, output_rows), parts.cut(flat, input_rows))

        return self._call(move, result, [output], opts, nccl_can=True)

    def barrier(self, opts: Any = None, timeout: timedelta | None = None) -> Work:
        timeout = getattr(opts, "timeout", timeout)

        def move(engine: Transport, _: Staging) -> None:
            if timeout is None or timeout <= timedelta(0):
                return engine.barrier()
            engine.set_timeout(timeout.total_seconds())
            try:
                engine.barrier()
            finally:
                engine.set_timeout(self._communicator.timeout)

        return self._call(move, None, [], opts)

    # The names of PyTorch 2.10 to 2.12.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    # ---- Messages

    def send(self, tensors: Any, dstRank: int, tag: int = 0) -> Work:
        return self._message(True, _single(tensors), dstRank, tag)

    def recv(self, tensors: Any, srcRank: int, tag: int = 0) -> Work:
        return self._message(False, _single(tensors), srcRank, tag)

    def recv_anysource(self, tensors: Any, tag: int = 0) -> Work:
        raise NotImplementedError("hccl cannot receive from any source: pass src")

    def _message(self, is_send: bool, tensor: Tensor, peer: int, tag: int) -> Work:
        check_tensors([tensor])
        self._check_rank(peer, "peer")
        return self._record(self._communicator.start_message(is_send, tensor, peer, tag))

    # ---- What the calls share

    def _call(
        self, move: Move, sample: Tensor | None, outputs: Sequence[Tensor], opts: Any, nccl_can: bool = False
    ) -> Work:
        return self._record(self._communicator.call(move, sample, outputs, not _blocks(opts), nccl_can))

    def _check_rank(self, rank: int, role: str) -> None:
        if not 0 <= rank < self._size:
            raise ArgumentError(f"the {role} is rank {rank}; expected 0 to {self._size - 1}")

    def _root(self, opts: Any, root: int | None) -> int:
        root = getattr(opts, "rootRank", opts or 0) if root is None else root
        self._check_rank(root, "root")
        return root

    def _roots_list(self, lists: Any, root: int, role: str) -> Sequence[Tensor]:
        if root != self._rank:
            return []
        parts.check_list(_single_list(lists), self._size, role)
        return _single_list(lists)


def create_process_group(request: Any, options: settings.Options | None) -> ProcessGroupHCCL:
    """What PyTorch calls for each new group. Options of another back end's type are ignored."""
    options = dataclasses.replace(
        options if isinstance(options, settings.Options) else settings.Options(),
        global_ranks_in_group=list(request.global_ranks_in_group),
        group_id=request.group_id,
        _timeout=request.timeout,
    )
    return ProcessGroupHCCL(request.store, request.group_rank, request.group_size, options)
