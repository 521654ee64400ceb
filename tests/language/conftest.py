import pytest
import torch
import triton
import triton.language as tl

from lowland.language.dtypes import named_dtype


@triton.jit
def offsets_of(shape: tl.constexpr, count: tl.constexpr):
    return tl.reshape(tl.arange(0, count), shape)


@triton.jit
def apply_kernel(function: tl.constexpr, inputs, shapes: tl.constexpr, out, shape: tl.constexpr, dtype: tl.constexpr):
    tiles = [tl.load(pointer + offsets_of(size, count)) for pointer, (size, count) in zip(inputs, shapes, strict=True)]
    result = tl.to_tensor(function(*tiles))
    tl.static_assert(result.dtype == dtype and result.shape == shape, f"the result is {result.type}")
    tl.store(out + offsets_of(shape, result.numel), result)


@pytest.fixture
def check():
    """Runs `function` on whole tensors as tiles. Its result must have the shape, dtype and values of `want`."""

    def check(function, *inputs, want, device="cpu", **tolerances):
        want = torch.as_tensor(want)
        out = torch.empty(want.shape, dtype=want.dtype, device=device)
        shapes = tuple((tuple(each.shape), each.numel()) for each in inputs)
        inputs = tuple(each.contiguous().to(device) for each in inputs)
        apply_kernel[(1,)](function, inputs, shapes, out, tuple(want.shape), named_dtype(str(want.dtype)))
        torch.testing.assert_close(out.cpu(), want, equal_nan=True, **tolerances)

    torch.manual_seed(0)
    return check


@pytest.fixture
def traced():
    """Gives what `function` returns while a kernel compiles. Nothing is generated, so it is quick."""
    from lowland.language.dialects import ASCEND, UPSTREAM
    from lowland.language.session import Session

    def traced(function, ascend=False):
        with Session("traced", ASCEND if ascend else UPSTREAM, debug=False).entered():
            return function()

    return traced
