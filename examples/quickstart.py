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


def main() -> None:
    rows, width = 512, 3000
    x, bias = torch.randn(rows, width, device="npu"), torch.randn(width, device="npu")
    # Both write to tensors that exist already, so neither is charged for fresh memory.
    ours, theirs, biased = (torch.empty_like(x) for _ in range(3))

    def with_kernel() -> None:
        bias_gelu_kernel[(rows,)](ours, x, bias, width, BLOCK=1024)

    def with_pytorch() -> None:
        torch.add(x, bias, out=biased)
        torch.mul(biased, 1.702, out=theirs).sigmoid_().mul_(biased)

    with_kernel()
    with_pytorch()
    torch.testing.assert_close(ours, theirs)
    print(f"Bias and GELU over {rows} x {width} floats on {x.device}: the kernel agrees with PyTorch.")

    kernel_ms = triton.testing.do_bench(with_kernel, return_mode="median")
    pytorch_ms = triton.testing.do_bench(with_pytorch, return_mode="median")
    print(f"kernel   {kernel_ms:7.3f} ms")
    print(f"PyTorch  {pytorch_ms:7.3f} ms  ({pytorch_ms / kernel_ms:.1f} times as long)")


if __name__ == "__main__":
    main()
