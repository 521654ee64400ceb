"""`triton._C.libtriton.nvidia.cublas`, with which Triton's tutorials compare their kernels. PyTorch multiplies."""

import torch
from torch import Tensor

from lowland.device.cuda.scaled import Recipe, dequantised


class CublasLt:
    """Each method multiplies `a` by the transpose of `b`."""

    def __init__(self, workspace: Tensor) -> None:
        pass

    def matmul(self, a: Tensor, b: Tensor, result: Tensor) -> None:
        result.copy_(a.float() @ b.float().t() if a.itemsize == 1 else a @ b.t())

    def gemm(self, a: Tensor, b: Tensor, c: Tensor, result: Tensor, alpha: float, beta: float) -> None:
        result.copy_(torch.addmm(c.float(), a.float(), b.float().t(), alpha=alpha, beta=beta))

    def block_scaled_matmul_mxfp8(self, a: Tensor, b: Tensor, result: Tensor, a_scale: Tensor, b_scale: Tensor) -> None:
        left, right = (
            dequantised(values, [scales.view(torch.float8_e8m0fnu)], [Recipe.RUN_OF_32])
            for values, scales in ((a, a_scale), (b, b_scale))
        )
        self.matmul(left, right, result)

    def block_scaled_matmul_nvfp4(self, a: Tensor, b: Tensor, result: Tensor, a_scale: Tensor, b_scale: Tensor) -> None:
        left, right = (
            dequantised(values.view(torch.float4_e2m1fn_x2), [scales.view(torch.float8_e4m3fn)], [Recipe.RUN_OF_16])
            for values, scales in ((a, a_scale), (b, b_scale))
        )
        self.matmul(left, right, result)
