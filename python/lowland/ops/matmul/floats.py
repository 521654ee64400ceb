"""Products of floats, in PyTorch's own operators."""

from collections.abc import Sequence

from torch import Tensor

from lowland.device.tensors import labelled_like
from lowland.errors import ArgumentError
from lowland.ops.arguments import check_axes, check_floats, check_shape
from lowland.ops.autocast import matmul
from lowland.ops.declaration import operator
from lowland.ops.matmul.product import Operand, Terms, scaled_product


def _order(name: str, given: Sequence[int] | None, *allowed: list[int]) -> list[int]:
    """The first that is allowed is the default."""
    if given is not None and list(given) not in allowed:  # Ascend's tests match these words
        raise ArgumentError(f"{name} should be {' or '.join(map(str, allowed))}, not {list(given)}")
    return list(given or allowed[0])


@operator(unbuilt={"Tensor?": "bias scale"})
def npu_transpose_batchmatmul(
    input: Tensor,
    weight: Tensor,
    *,
    perm_x1: Sequence[int] | None = None,
    perm_x2: Sequence[int] | None = None,
    perm_y: Sequence[int] | None = None,
    batch_split_factor: int | None = 1,
) -> Tensor:
    """`bmm` of the permuted operands, as row, batch, column. `batch_split_factor` stacks equal parts of the rows."""
    check_floats(input=input, weight=weight)
    check_axes("input", input, 3)
    check_axes("weight", weight, 3)
    left = input.permute(_order("perm_x1", perm_x1, [0, 1, 2], [1, 0, 2]))
    right = weight.permute(_order("perm_x2", perm_x2, [0, 1, 2], [0, 2, 1]))
    order, parts = _order("perm_y", perm_y, [1, 0, 2]), 1 if batch_split_factor is None else batch_split_factor
    if left.dtype is not right.dtype or (len(left), left.shape[2]) != right.shape[:2]:
        raise ArgumentError(f"cannot multiply {left.dtype} {list(left.shape)} by {right.dtype} {list(right.shape)}")
    width = len(right) * right.shape[2]
    if parts < 1 or width % parts:
        raise ArgumentError(f"batch_split_factor is {parts}; expected a divisor of {width}")
    result = matmul(left, right).permute(order)
    if parts > 1:
        result = result.reshape(len(result), parts, width // parts).transpose(0, 1)
    return result.contiguous()


@operator(writes="C", refuses_gradient=True, opaque=True)
def _npu_matmul_add_fp32(x: Tensor, weight: Tensor, C: Tensor) -> None:
    """`C += x.T @ weight`, which accumulates a weight's gradient. The product is not rounded to x's dtype."""
    check_floats(x=x, C=C)
    check_axes("x", x, 2)
    check_axes("weight", weight, 2)
    check_shape("weight", weight, len(x), weight.shape[1])
    check_shape("C", C, x.shape[1], weight.shape[1])
    C += labelled_like(scaled_product(Operand.of(x.T), Operand.of(weight), Terms()), x)
