"""triton.tools.mxfp: the microscaling formats on the host, one code to a byte."""

import math
from typing import Any, Self

import torch

_E2M1 = 0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0


class _Codes:
    """Made from floats, or from a size and then `random`."""

    def __init__(self, data: torch.Tensor | None = None, size: Any = None, device: Any = None) -> None:
        if data is not None:
            self.data, self.size, self.device = self._from_float(data), tuple(data.shape), data.device
        elif size is not None:
            self.size, self.device = size if isinstance(size, tuple) else (size,), device
        else:
            raise ValueError("give the floats as `data`, or a `size`")

    def _from_float(self, values: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError

    def _draw(self, least: int, most: int) -> Self:
        self.data = torch.randint(least, most + 1, self.size, dtype=torch.uint8, device=self.device)
        return self


class MXFP4Tensor(_Codes):
    """E2M1. Floats round to the nearest, a tie to the even code; what is too large, or NaN, becomes 6."""

    def _from_float(self, values: torch.Tensor) -> torch.Tensor:
        size = values.abs().nan_to_num(math.inf)
        codes = values.signbit().to(torch.uint8) << 3
        for code in range(1, len(_E2M1)):
            midpoint = (_E2M1[code - 1] + _E2M1[code]) / 2
            codes += size > midpoint if code % 2 else size >= midpoint
        return codes

    def random(self) -> Self:
        return self._draw(0, 15)

    def to(self, dtype: torch.dtype) -> torch.Tensor:
        table = torch.tensor([*_E2M1, *(-each for each in _E2M1)], dtype=dtype, device=self.data.device)
        return table[self.data.long()]

    def to_packed_tensor(self, dim: int) -> torch.Tensor:
        """Two neighbours along `dim` to a byte, the first in its low half."""
        codes = self.data.movedim(dim, -1)
        codes = torch.nn.functional.pad(codes, (0, codes.shape[-1] % 2))
        return (codes[..., ::2] | codes[..., 1::2] << 4).movedim(-1, dim).contiguous()

    def unpack_packed_tensor(self, packed_tensor: torch.Tensor, dim: int, original_shape: Any) -> torch.Tensor:
        dim %= packed_tensor.ndim
        halves = torch.stack([packed_tensor & 15, packed_tensor >> 4 & 15], dim + 1)
        return halves.flatten(dim, dim + 1).narrow(dim, 0, original_shape[dim]).to(torch.uint8)


def fp8e8m0_to_float32(scale: torch.Tensor) -> torch.Tensor:
    return scale.view(torch.float8_e8m0fnu).float()


class MXScaleTensor(_Codes):
    """E8M0: the code c is 2^(c-127), and 255 is NaN. Floats round down; one that is not positive and finite is NaN."""

    def _from_float(self, values: torch.Tensor) -> torch.Tensor:
        codes = (torch.frexp(values).exponent + 126).clamp(0, 254)
        return codes.masked_fill(~(values.isfinite() & (values > 0)), 255).to(torch.uint8)

    def random(self, low: float | None = None, high: float | None = None) -> Self:
        least, most = (
            otherwise if bound is None else min(max(int(math.log2(bound)) + 127, 0), 254)
            for bound, otherwise in ((low, 0), (high, 254))
        )
        return self._draw(least, most)

    def to(self, dtype: torch.dtype) -> torch.Tensor:
        return fp8e8m0_to_float32(self.data).to(dtype)
