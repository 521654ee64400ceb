"""Norms with a bias or with a second result."""

from torch import Tensor

from lowland.ops.arguments import check_floats, check_shape
from lowland.ops.declaration import operator
from lowland.ops.rows import norms


@operator(namespace="_C_ascend", opaque=True)
def npu_add_rms_norm_bias(
    x1: Tensor, x2: Tensor, gamma: Tensor, beta: Tensor | None = None, epsilon: float = 1e-6
) -> tuple[Tensor, Tensor, Tensor]:
    """`npu_add_rms_norm`, with `beta` added to the normalised rows."""
    check_shape("beta", beta, *gamma.shape)
    out, factors, sums = norms.normalise(x1, x2, gamma, epsilon)
    if beta is not None:
        check_floats(beta=beta)
        out = (sums * factors * gamma + beta).to(out.dtype)
    return out, factors, sums


@operator(namespace="_C_ascend", opaque=True)
def npu_gemma_rms_norm(x: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    return norms.npu_gemma_rms_norm(x, gamma, epsilon)
