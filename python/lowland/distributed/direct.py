"""A short way to the C library for the common case: a blocking call on dense host memory, on one host.

A short collective takes less time than the views and closures of the general way. Both make the same C call, so ranks
need not choose alike. Each method returns False, having done nothing, where it does not apply.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.distributed import ReduceOp

from lowland.device import shim
from lowland.device.formats import is_offset_internal
from lowland.distributed.arithmetic import DTYPES, SUM, reduction_of
from lowland.distributed.lane import Lane
from lowland.distributed.transports.one_host import OneHost
from lowland.tracers import is_recording

_TORCH_SUM = ReduceOp.SUM


def _dtype_code(tensor: Tensor) -> int | None:
    """None unless C can use the tensor as it is."""
    if not shim.is_host_array(tensor) or is_offset_internal(tensor) or is_recording():
        return None
    return DTYPES.get(tensor.dtype)


def _shared_dtype_code(first: Tensor, second: Tensor) -> int | None:
    code = _dtype_code(first)
    return code if code == _dtype_code(second) and first.is_cpu == second.is_cpu else None


class Direct:
    def __init__(self, host: OneHost, lane: Lane) -> None:
        self._group, self._lane, self._rank, self._size = host.group, lane, host.rank, len(host.labels)

    def all_reduce(self, values: Tensor, op: Any) -> bool:
        dtype = _dtype_code(values)
        _, code, factor = SUM if op == _TORCH_SUM else reduction_of(op)
        return dtype is not None and self._run(
            self._group.all_reduce, values.data_ptr(), values.numel(), dtype, code, factor
        )

    def broadcast(self, values: Tensor, root: int) -> bool:
        dtype = _dtype_code(values)
        return dtype is not None and self._run(self._group.broadcast, (values.data_ptr(), values.numel()), dtype, root)

    def all_gather(self, output: Tensor, source: Tensor) -> bool:
        dtype = _shared_dtype_code(output, source)
        if dtype is None or not self._can_be_part(source, output):
            return False
        return self._run(self._group.all_gather, self._parts(output), (source.data_ptr(), source.numel()), dtype)

    def reduce_scatter(self, output: Tensor, source: Tensor, op: Any) -> bool:
        dtype = _shared_dtype_code(output, source)
        if dtype is None or not self._can_be_part(output, source):
            return False
        _, code, factor = reduction_of(op)
        return self._run(self._group.reduce_scatter, output.data_ptr(), self._parts(source), dtype, code, factor)

    def _can_be_part(self, part: Tensor, whole: Tensor) -> bool:
        """Whether it has the length of a rank's part, and is either this rank's or outside the whole."""
        offset, length, whole_length = part.data_ptr() - whole.data_ptr(), part.nbytes, whole.nbytes
        is_apart = not -length < offset < whole_length
        return whole_length == self._size * length and (is_apart or offset == self._rank * length)

    def _parts(self, whole: Tensor) -> list[tuple[int, int]]:
        start, stride, count = whole.data_ptr(), whole.nbytes // self._size, whole.numel() // self._size
        return [(start + rank * stride, count) for rank in range(self._size)]

    def _run(self, call: Callable[..., None], *arguments: Any) -> bool:
        if not self._lane.try_turn():
            return False
        try:
            call(*arguments)
        finally:
            self._lane.turn.release()
        return True
