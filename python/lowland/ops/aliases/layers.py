"""Linear layers, convolutions and LayerNorm. They raise what PyTorch raises."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lowland.ops.arguments import check_axes, check_floats, check_shape
from lowland.ops.autocast import matmul
from lowland.ops.declaration import operator
from lowland.ops.rows.activations import npu_fast_gelu


@operator(schema=None)
def fast_gelu(input: Tensor) -> Tensor:
    return npu_fast_gelu(input)


@operator()
def npu_linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    check_axes("input", input, 2)
    check_axes("weight", weight, 2)
    check_shape("bias", bias, weight.shape[0])
    return matmul(input, weight.T) if bias is None else matmul(input, weight.T) + bias


@operator()
def npu_linear_backward(grad: Tensor, input: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    for name, tensor in (("grad", grad), ("input", input), ("weight", weight)):
        check_axes(name, tensor, 2)
    return matmul(grad, weight), matmul(grad.T, input)


@operator()
def npu_bmmV2(self: Tensor, mat2: Tensor, output_sizes: Sequence[int]) -> Tensor:
    product = matmul(self, mat2) if min(self.dim(), mat2.dim()) > 1 else self @ mat2
    return product.reshape(output_sizes) if output_sizes else product


@operator()
def npu_layer_norm_eval(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    check_floats(input=input)
    return F.layer_norm(input, normalized_shape, weight, bias, eps)


@operator()
def npu_convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
) -> Tensor:
    check_axes("input", input, 4, 5)
    return torch.convolution(input, weight, bias, stride, padding, dilation, False, [0], groups)


@operator()
def npu_convolution_transpose(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    padding: Sequence[int],
    output_padding: Sequence[int],
    stride: Sequence[int],
    dilation: Sequence[int],
    groups: int,
) -> Tensor:
    check_axes("input", input, 4, 5)
    return torch.convolution(input, weight, bias, stride, padding, dilation, True, output_padding, groups)


@operator(schema=None)
def npu_conv2d(*arguments: Any, **keywords: Any) -> Tensor:
    return npu_convolution(*arguments, **keywords)


@operator(schema=None)
def npu_conv3d(*arguments: Any, **keywords: Any) -> Tensor:
    return npu_convolution(*arguments, **keywords)


@operator(schema=None)
def npu_conv_transpose2d(*arguments: Any, **keywords: Any) -> Tensor:
    return npu_convolution_transpose(*arguments, **keywords)
