"""What the generated code looks like: the choices that decide speed, checked without a GPU."""

import re

import pytest
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

from .test_memory import add, gather_rows, transpose
from .test_products import matmul, paged_attention
from .test_whole_tiles import softmax


def body(kernel, types, *constants, arch=90, **named):
    """Pointers, and integers spelled in capitals, are multiples of 16."""
    names = [name for name in kernel.arg_names if name not in named]
    signature = dict(zip(names, types.lower().split(), strict=False))
    named |= dict(zip(names[len(signature) :], constants, strict=True))
    aligned = [name for name, kind in zip(names, types.split(), strict=False) if kind[0] in "*I"]
    facts = {(kernel.arg_names.index(name),): [["tt.divisibility", 16]] for name in aligned}
    compiled = triton.compile(triton.compiler.ASTSource(kernel, signature, named, facts), GPUTarget("cuda", arch, 32))
    return compiled.source.partition("__global__")[2]


def accesses(source):
    return sorted(set(re.findall(r"\b((?:load|store)_(?:x\d|u\d+|unaligned))", source)))


def pipelined_loop(source):
    return re.search(r"( +)await_copies.*\n(\1.*\n)+", source)[0]


def test_proved_alignment_leaves_only_vectors():
    source = body(softmax, "*bf16 *bf16 I32", 4096)
    assert accesses(source) == ["load_x4", "store_x4"]
    assert source.count("__syncthreads") == 2


def test_approximations_need_inexact_data():
    assert re.findall(r"quick_\w+", body(softmax, "*bf16 *bf16 I32", 4096)) == ["quick_exp2", "quick_divide"]
    assert "quick_" not in body(softmax, "*fp32 *fp32 I32", 4096)


def test_an_odd_length_keeps_its_vectors_behind_a_test():
    assert accesses(body(add, "*bf16 *bf16 *bf16 i32", 1024)) == ["load_u16", "load_x4", "store_u16", "store_x4"]
    assert "load_unaligned" in accesses(body(softmax, "*bf16 *bf16 i32", 4096))


def test_a_transpose_coalesces_on_both_sides():
    source = body(transpose, "*bf16 *bf16 I32 I32", 64, 64)
    assert re.findall(r"// (load|store), layout (.*)", source) == [
        ("load", "34567*2, sss012*8"),
        ("store", "sss012*8, 34567*2"),
    ]
    assert source.count("__syncthreads") == 1


def test_broadcast_operands_are_loaded_where_they_are_used():
    source = body(gather_rows, "*fp16 *i64 *fp16 *fp16 I32", 1024, 4)
    assert "shared +" not in source
    assert "load_u16" not in source


def test_code_does_not_grow_with_the_tile():
    lines = [body(softmax, "*fp32 *fp32 i32", block).count("\n") for block in (1 << 10, 1 << 14, 1 << 17, 1 << 20)]
    assert max(lines) < 2 * min(lines)


@pytest.mark.parametrize("depth", [64, 256])
@pytest.mark.parametrize(("arch", "instruction"), [(90, " wgmma("), (80, " mma(")])
def test_a_loop_of_products_is_pipelined(arch, instruction, depth):
    source = body(
        matmul, "*bf16 *bf16 *fp32 I32 I32 I32 I32 I32", 128, 256, depth, "ieee", arch=arch, a_step=1, b_column=1
    )
    loop = pipelined_loop(source)
    assert ("copy_tile" in loop) == (arch == 90)
    assert instruction in loop and "copy_async" in loop and "load_u16" not in loop
    assert loop.count("__syncthreads") == 1 and "heed_requests" not in source
    assert ("await_wgmma<1>" in loop) == (arch == 90)


def test_attention_keeps_its_weights_and_sums_in_registers():
    source = body(paged_attention, "*fp16 *fp16 *fp16 *i64 *fp32 i32", 128, 64, 128)
    assert source.count("shared +") == 4  # the query, the rings of keys and values, and the rings' barriers
    assert pipelined_loop(source).count("__syncthreads") == 1
    assert re.findall(r"commit_copies|await_wgmma", pipelined_loop(source))[0] == "commit_copies"


def test_copying_ahead_pushes_no_tile_out_of_shared_memory(monkeypatch):
    monkeypatch.setenv("TRITON_F32_DEFAULT", "ieee")
    assert "scratch +" not in body(paged_attention, "*fp32 *fp32 *fp32 *i64 *fp32 i32", 128, 64, 128)
    assert "copy_async" in body(paged_attention, "*fp32 *fp32 *fp32 *i64 *fp32 i32", 64, 32, 64)


def test_two_blocks_of_attention_fit_on_a_multiprocessor():
    assert "__launch_bounds__(256, 2)" in body(paged_attention, "*fp16 *fp16 *fp16 *i64 *fp32 i32", 128, 64, 128)
    assert "__launch_bounds__(256)" in body(paged_attention, "*fp16 *fp16 *fp16 *i64 *fp32 i32", 128, 128, 128)


@triton.jit
def add_up(x, n, FIXED: tl.constexpr):
    total = 0.0
    for i in range(FIXED or n):
        total += tl.load(x + i)
    tl.store(x, total)


@pytest.mark.parametrize(("fixed", "looks"), [(1000, 0), (100_000, 1), (0, 1)])
def test_only_loops_that_may_be_long_look_for_ctrl_c(fixed, looks):
    assert body(add_up, "*fp32 i32", fixed).count("heed_requests") == looks


@triton.jit
def add_up_in_steps(x, n, STEP: tl.constexpr, DIVISOR: tl.constexpr):
    total = 0.0
    for i in range(0, tl.cdiv(n, DIVISOR), STEP):
        total += tl.load(x + i)
    tl.store(x, total)


@pytest.mark.parametrize(
    ("length", "step", "divisor", "looks"),
    [("i32", 1024, 1, 0), ("i32", 1, 4096, 0), ("i32", 8, 8, 1), ("i64", 1024, 1, 1)],
)
def test_a_pass_over_a_row_does_not_look(length, step, divisor, looks):
    assert body(add_up_in_steps, f"*fp32 {length}", step, divisor).count("heed_requests") == looks
