"""A Triton-Ascend kernel, checked against PyTorch and timed beside it: lowland run examples/quickstart.py"""

import torch
import torch_npu  # noqa: F401
import triton
import triton.language as tl


@triton.jit
def bias_gelu_kernel(out_ptr, x_ptr, bias_ptr, width, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    for start in range(0, width, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        mask = columns < width
        x = tl.load(x_ptr + row * width + columns, mask) + tl.load(bias_ptr + columns, mask)
        tl.store(out_ptr + row * width + columns, x * tl.sigmoid(1.702 * x), mask)


def with_kernel(x: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    bias_gelu_kernel[(x.shape[0],)](out, x, bias, x.shape[1], BLOCK=1024)
    return out


def with_pytorch(x: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    x = x + bias
    return x * torch.sigmoid(1.702 * x)


def main() -> None:
    x, bias = torch.randn(512, 3000, device="npu"), torch.randn(3000, device="npu")
    torch.testing.assert_close(with_kernel(x, bias), with_pytorch(x, bias))
    print(f"Bias and GELU over {x.shape[0]} x {x.shape[1]} floats on {x.device}: the kernel agrees with PyTorch.")

    kernel_ms = triton.testing.do_bench(lambda: with_kernel(x, bias), return_mode="median")
    pytorch_ms = triton.testing.do_bench(lambda: with_pytorch(x, bias), return_mode="median")
    print(f"kernel   {kernel_ms:7.3f} ms")
    print(f"PyTorch  {pytorch_ms:7.3f} ms  ({pytorch_ms / kernel_ms:.1f} times as long)")


if __name__ == "__main__":
    main()
