"""How calls on one tensor cut it into a part a rank."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lowland.errors import ArgumentError


def check_list(tensors: Sequence[Tensor], size: int, role: str) -> None:
    if len(tensors) != size:
        raise ArgumentError(f"the {role} list has {len(tensors)} tensors; expected one for each of {size} ranks")


def check_multiple(whole: Tensor, part: Tensor, size: int, role: str) -> None:
    if whole.numel() != size * part.numel():
        raise ArgumentError(
            f"the {role} tensor has {whole.numel()} elements; expected {size} ranks times {part.numel()}"
        )


def split_rows(tensor: Tensor, rows: Sequence[int] | None, size: int) -> list[int]:
    """The rows of each rank's part: `rows` if they fit, and equal shares if there are none."""
    total = tensor.shape[0] if tensor.dim() else 1
    if not rows:
        if total % size:
            raise ArgumentError(f"Tensor's dim 0 does not divide equally across group size: {total} rows, {size} ranks")
        return [total // size] * size
    if len(rows) != size:
        raise ArgumentError(f"Number of tensor splits not equal to group size: {len(rows)} splits, {size} ranks")
    if sum(rows) != total or min(rows) < 0:
        raise ArgumentError(f"Split sizes doesn't match total dim 0 size: {list(rows)} for {total} rows")
    return list(rows)


def cut(flat: Tensor, rows: list[int]) -> Sequence[Tensor]:
    row_length = flat.numel() // (sum(rows) or 1)
    return flat.split_with_sizes([count * row_length for count in rows])


def recut(inputs: Sequence[Tensor], length: int, size: int) -> Sequence[Tensor]:
    """Ascend reads a reduce_scatter list of another shape as one vector, cut short or padded with zeros."""
    joined = torch.cat(list(inputs))[: length * size]
    return cut(torch.cat([joined, joined.new_zeros(length * size - joined.numel())]), [1] * size)


def apart_from(outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
    """The inputs, copied where they overlap the outputs."""
    extents = [(output.data_ptr(), output.data_ptr() + output.nbytes) for output in outputs]
    start, stop = min(start for start, _ in extents), max(stop for _, stop in extents)

    def overlaps(source: Tensor) -> bool:
        first, end = source.data_ptr(), source.data_ptr() + source.nbytes
        return first < stop and start < end and any(first < high and low < end for low, high in extents)

    return [source.clone() if overlaps(source) else source for source in inputs]
