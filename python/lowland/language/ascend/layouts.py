"""The cube's fractal layout, zN: a matrix [M, N] as [N / b, M / a, a, b], in blocks of a rows and b columns."""

from typing import Any

from lowland.language import products
from lowland.language.shapes import permute, reshape
from lowland.language.values import builtin, check_choice, tensor

_BLOCK = 16


def from_fractal(tile: tensor) -> tensor:
    blocks, *_, width = tile.shape
    rows = tile.numel // (blocks * width)
    return reshape(permute(reshape(tile, blocks, rows, width), 1, 0, 2), rows, blocks * width)


def to_fractal(matrix: tensor, height: int = _BLOCK, width: int = _BLOCK) -> tensor:
    rows, columns = matrix.shape
    if rows % height or columns % width:
        raise ValueError(f"{matrix} is no whole number of blocks of {height} by {width}")
    return permute(reshape(matrix, rows // height, height, columns // width, width), 2, 0, 1, 3)


def converted(tile: tensor, shape: tuple[int, ...]) -> tensor:
    if len(tile.shape) > 2 and (matrix := from_fractal(tile)).shape == shape:
        return matrix
    if (len(tile.shape), len(shape)) == (2, 4) and (blocks := to_fractal(tile, *shape[2:])).shape == shape:
        return blocks
    raise ValueError(f"{tile} and {list(shape)} are not a matrix and its fractal layout")


def _matrix(tile: Any, format: str) -> Any:
    check_choice("the format", format, "nd", "fractal")
    return from_fractal(tile) if format == "fractal" and tile is not None and len(tile.shape) == 4 else tile


@builtin
def dot(
    a: tensor, b: tensor, c: Any = None, format_a: str = "", format_b: str = "", format_c: str = "", format_d: str = ""
) -> tensor:
    """a @ b + c, each in a layout of its own. The result has c's unless `format_d` is given."""
    check_choice("the format", format_d, "nd", "fractal")
    operands = _matrix(a, format_a), _matrix(b, format_b), _matrix(c, format_c)
    product = products.dot(*operands)
    return to_fractal(product) if (format_d or format_c) == "fractal" else product
