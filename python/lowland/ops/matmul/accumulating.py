"""Adding the gradients of experts' weights to their totals."""

from torch import Tensor

from lowland.errors import ArgumentError
from lowland.ops.arguments import check_axes, check_floats, check_is_writable, not_built
from lowland.ops.declaration import operator
from lowland.ops.matmul.grouped import npu_grouped_matmul


def _products(
    total: Tensor, x: Tensor, weight: Tensor, groups: Tensor, form: tuple[bool, bool, int], list_type: int | None
) -> Tensor:
    check_floats(self=total, x=x, weight=weight)
    check_axes("x", x, 2)
    if form != (True, False, 2):
        raise not_built("any form but transpose_x=True, transpose_weight=False, group_type=2")
    (products,) = npu_grouped_matmul(
        [x.T], [weight], group_list=groups, split_item=3, group_type=2, group_list_type=list_type, output_dtype=6
    )
    if total.shape not in (products.shape, products.flatten(0, 1).shape):
        raise ArgumentError(f"self has shape {list(total.shape)}, and the products {list(products.shape)}")
    return products.view(total.shape)


@operator(writes="self", schema={"return": "Tensor(a!)"})
def npu_grouped_matmul_add_(
    self: Tensor,
    x: Tensor,
    weight: Tensor,
    group_list: Tensor,
    *,
    transpose_x: bool = True,
    transpose_weight: bool = False,
    group_type: int = 2,
    group_list_type: int | None = 0,
) -> Tensor:
    """`self[g] += x[rows].T @ weight[rows]` for each group's rows. The products are not rounded to x's dtype."""
    check_is_writable("self", self)
    return self.add_(
        _products(self, x, weight, group_list, (transpose_x, transpose_weight, group_type), group_list_type)
    )


@operator()
def npu_grouped_matmul_add(
    self: Tensor,
    x: Tensor,
    weight: Tensor,
    group_list: Tensor,
    *,
    transpose_x: bool = True,
    transpose_weight: bool = False,
    group_type: int = 2,
    group_list_type: int | None = 0,
) -> Tensor:
    form = transpose_x, transpose_weight, group_type
    return (self + _products(self, x, weight, group_list, form, group_list_type)).to(self.dtype)
