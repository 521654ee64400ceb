"""How calls on one tensor cut it into a part a rank."""

from collections.abc import Sequence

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


def apart_from(
    outputs: Sequence[Tensor], inputs: Sequence[Tensor], in_place: tuple[Tensor, Tensor] | None = None
) -> Sequence[Tensor]:
    """The inputs, copied where they overlap the outputs. The output and the input of `in_place` may be the same."""
    if in_place and _extent(in_place[0]) == _extent(in_place[1]):
        return inputs
    extents = list(map(_extent, outputs))
    start, stop = min(start for start, _ in extents), max(stop for _, stop in extents)

    def overlaps(source: Tensor) -> bool:
        first, end = _extent(source)
        return first < stop and start < end and any(first < high and low < end for low, high in extents)

    return [source.clone() if overlaps(source) else source for source in inputs]


def _extent(dense: Tensor) -> tuple[int, int]:
    return dense.data_ptr(), dense.data_ptr() + dense.nbytes


def to_gather(outputs: Sequence[Tensor], source: Tensor, rank: int) -> tuple[Sequence[Tensor], Tensor]:
    """The buffers of a gather, in which only this rank's own output may be the source."""
    return outputs, apart_from(outputs, [source], (outputs[rank], source))[0] if outputs else source


def to_scatter(output: Tensor, inputs: Sequence[Tensor], rank: int) -> tuple[Tensor, Sequence[Tensor]]:
    """The buffers of a scatter, in which only this rank's own input may be the output."""
    return output, apart_from([output], inputs, (output, inputs[rank])) if inputs else inputs
