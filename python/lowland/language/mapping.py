"""The user's scalar function on each element."""

from collections.abc import Callable
from functools import reduce
from typing import Any

from lowland.language.reductions import combined
from lowland.language.session import current
from lowland.language.shapes import broadcast, broadcast_to, cat, item, reshape, slice_along, zeros
from lowland.language.values import as_tuple, builtin, tensor, to_tensor


def _result_types(function: Callable[..., Any], columns: list[tensor]) -> tuple[bool, list[Any]]:
    builder = current().builder
    mark = builder.mark()
    results = function(*(item(slice_along(column, 0, 0, 1)) for column in columns))
    types = [to_tensor(result).dtype for result in as_tuple(results)]
    builder.rewind(mark)
    return isinstance(results, tuple), types


@builtin
def map_elementwise(scalar_fn: Callable[..., Any], *args: Any, pack: int = 1) -> Any:
    """The function may branch and loop. With `pack`, it takes and gives that many neighbours of each tensor at once."""
    shape = reduce(lambda left, right: broadcast(left, right)[0], args).shape
    tiles = [broadcast_to(arg, shape) for arg in args]
    rows = tiles[0].numel // pack
    columns = [slice_along(reshape(tile, rows, pack), 1, lane, 1) for tile in tiles for lane in range(pack)]
    is_tuple, types = _result_types(scalar_fn, columns)

    # Folding an axis of length 2 calls its function once for each row. Spare tiles carry the results out.
    def step(*scalars: tensor) -> tuple[Any, ...]:
        return scalars[: len(columns)] + as_tuple(scalar_fn(*scalars[: len(columns)]))

    inputs = [broadcast_to(column, rows, 2) for column in columns] + [zeros((rows, 2), each) for each in types]
    lanes = [lane[:, None] for lane in combined("fold", tuple(inputs), step, 1)[len(columns) :]]
    results = tuple(
        reshape(reduce(lambda left, right: cat(left, right, dim=1), lanes[first : first + pack]), shape)
        for first in range(0, len(lanes), pack)
    )
    return results if is_tuple else results[0]
