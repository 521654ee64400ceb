"""Inline PTX that has no translation. The emulator cannot run it, so without a GPU NVRTC only compiles it."""

import pytest
import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

from lowland._core import cuda

FETCH = tl.constexpr("mov.b32 $0, -1; @$2 ld.global.b32 $0, [$1];")
CARRY = tl.constexpr("add.cc.u32 $0, $3, $3; addc.u32 $1, 0, 0; cvt.u64.u32 $2, $3;")


@triton.jit
def assembled(x, out, N: tl.constexpr):
    at = tl.arange(0, N)
    value = tl.inline_asm_elementwise(FETCH, "=r,l,b", [x + at, at != 1], tl.int32, False, 1)
    low, carry, wide = tl.inline_asm_elementwise(CARRY, "=r,=r,=l,r", [value], (tl.int32, tl.int32, tl.int64), True, 1)
    tl.store(out + at, low + carry + (wide >> 31))
    tl.inline_asm_elementwise("red.global.add.s32 [$1], 1;", "=r,l", [x + at], tl.int32, False, 1)
    tl.store(out + N, tl.extra.cuda.globaltimer() > 0)


def compiled(length, target):
    return triton.compile(triton.compiler.ASTSource(assembled, {"x": "*i32", "out": "*i64"}, {"N": length}), target)


@pytest.mark.parametrize("length", [100, 1024])
def test_it_compiles_and_counts_as_a_write(length, nvrtc_path):
    kernel = compiled(length, GPUTarget("cuda", 90, 32))
    assert kernel.source.count("add.cc.u32") == 2 and "%%globaltimer" in kernel.source
    assert cuda.cubin(kernel.source, 90).startswith(b"\x7fELF")
    assert kernel.uses.written == (0, 1)


def test_a_cpu_refuses_it():
    with pytest.raises(triton.CompilationError, match="(?s)test_assembly.py.*inline assembly is not supported"):
        compiled(8, GPUTarget("cpu", 0, 0))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_its_results():
    x, out = torch.arange(1024, dtype=torch.int32, device="cuda"), torch.zeros(1025, dtype=torch.int64, device="cuda")
    assembled[(1,)](x, out, 1024)
    assert out.tolist() == [0, 0, *range(4, 2048, 2), 1] and x.tolist() == list(range(1, 1025))
