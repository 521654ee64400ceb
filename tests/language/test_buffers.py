"""Ascend's explicit buffers, and its barrier for all programs."""

import pytest
import torch
import triton
import triton.extension.buffer.language as bl
import triton.language as tl
import triton.language.extra.cann.extension as al

from lowland.check.launches import checking
from lowland.check.watch import Settings

UB, L1 = tl.constexpr(al.ascend_address_space.UB), tl.constexpr(al.ascend_address_space.L1)


def fractal(matrix, width=16):
    return matrix.unflatten(0, (-1, 16)).unflatten(2, (-1, width)).permute(2, 0, 1, 3)


@triton.jit
def fill(row, value):
    bl.to_buffer(tl.zeros(row.shape, tl.float32) + value, bind_buffer=row)


def test_views_share_their_buffer_across_loops_and_helpers(check):
    @triton.jit
    def shifted(x):
        whole, kept = bl.to_buffer(x, UB), bl.alloc(tl.float32, [4, 8], L1)
        before = whole.to_tensor()
        for row in range(1, 3):
            fill(whole.subview([1, 0], [3, 8], [1, 1]).subview([row, 0], [1, 8], [1, 1]), row)
        al.copy(whole, kept)
        fill(whole, -1)
        return kept.to_tensor() + 100 * before

    x = torch.arange(32.0).view(4, 8)
    check(shifted, x, want=torch.cat([x[:2], torch.tensor([[1.0] * 8, [2.0] * 8])]) + 100 * x)


@pytest.mark.parametrize(
    ("mode", "arrange"), [("NZ2ND", torch.clone), ("NZ2DN", torch.t), ("NZ2NZ", lambda x: fractal(x).reshape(x.shape))]
)
def test_fixpipe_arranges_and_converts(mode, arrange, check):
    x = torch.arange(32.0 * 48).view(32, 48)
    want = arrange(x).half()
    shape, mode = tuple(want.shape), al.FixpipeDMAMode[mode]

    @triton.jit
    def moved(x):
        ub = bl.alloc(tl.float16, shape, UB)
        al.fixpipe(x, ub, mode)
        return ub.to_tensor()

    check(moved, x, want=want)


def test_each_vector_core_gets_half_of_a_split_product():
    @triton.jit
    def halves(x, out):
        tile = tl.load(x + tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16))
        half = al.fixpipe(tl.dot(tile, tile), dual_dst_mode=al.FixpipeDualDstMode.ROW_SPLIT)
        tl.store(out + al.sub_vec_id() * 128 + tl.arange(0, 128), half.ravel())

    x, out = torch.arange(256.0).view(16, 16), torch.empty(16, 16)
    halves[(1,)](x, out)
    assert torch.equal(out, x @ x)


def test_fractal_factors(check):
    @triton.jit
    def product(a, b):
        whole = bl.to_buffer(b, L1).to_tensor(target_shape=[16, 32])
        return al.dot(a, whole, format_a="fractal", format_d="fractal")

    a, b = torch.randint(9, (32, 16)).float(), torch.randint(9, (16, 32)).float()
    check(product, fractal(a, 8), fractal(b, 8), want=fractal(a @ b))


@triton.jit
def misuse(at, CASE: tl.constexpr):
    ub, l1 = bl.alloc(tl.float32, [16, 16], UB), bl.alloc(tl.float32, [16, 16], L1)
    if CASE == "must be UB":
        al.copy(l1, ub)
    elif CASE == "same shape":
        al.copy(ub.subview([0, 0], [8, 16], [1, 1]), l1)
    elif CASE == "32-bytes aligned":
        ub.subview([0, 1], [8, 8], [1, 1])
    elif CASE == "aligned to 8":
        al.fixpipe(tl.zeros((4, 4), tl.float32), bl.alloc(tl.float32, [4, 4], UB))
    elif CASE == "one after the other":
        fill(l1.subview([8 * al.sub_vec_id(), 0], [8, 16], [1, 1]), 1)
    elif CASE == "not inside":
        ub.subview([at, 0], [8, 16], [1, 1])


@pytest.mark.parametrize(
    "case", ["must be UB", "same shape", "32-bytes aligned", "aligned to 8", "one after the other", "not inside"]
)
def test_misuse_is_refused_at_its_line(case):
    with pytest.raises(triton.TritonError, match=f"(?s)test_buffers.py.*{case}"):
        misuse[(1,)](9, case)


@triton.jit
def rotate(x, steps, MEETS: tl.constexpr = True):
    me = tl.program_id(0)
    for _ in range(steps):
        value = tl.load(x + (me + 1) % tl.num_programs(0))
        if MEETS:
            al.sync_block_all("all_vector", 0)
        tl.store(x + me, value)
        if MEETS:
            al.sync_block_all("all_vector", 1)


@pytest.mark.parametrize("programs", [1, 20])
def test_programs_meet_at_a_barrier(programs):
    x = torch.arange(programs)
    for launches in (1, 2):
        rotate[(programs,)](x, 3)
        assert torch.equal(x, torch.arange(programs).roll(-3 * launches))
    with pytest.raises(ValueError, match="at most 1024"):
        rotate[(1025,)](x, 3)


def test_check_knows_barriers_and_counts_buffers():
    @triton.jit
    def large(out):
        first = bl.alloc(tl.float32, [256, 256], L1)
        bl.alloc(tl.float32, [256, 257], L1)
        al.copy(bl.alloc(tl.float32, [8], UB), bl.alloc(tl.float32, [8], UB))
        tl.store(out, first.shape[0])

    def findings(kernel, programs, *arguments):
        with checking(Settings(soc="Ascend910B3")) as watch:
            kernel[(programs,)](torch.arange(programs, device="npu"), *arguments)
            return {each.kind: each.message for each in watch.findings.values()}

    assert not findings(rotate, 4, 2)
    assert list(findings(rotate, 4, 2, False)) == ["race"]
    assert "runs 40 at once" in findings(rotate, 41, 2)["grid-too-large"]
    found = findings(large, 1)
    assert "in L1 take 525,312 bytes" in found["buffer-overflow"] and "Ascend950" in found["unsupported-operation"]


def test_programs_that_run_in_order_cannot_meet():
    @triton.jit
    def swaps(x):
        tl.atomic_xchg(x + tl.arange(0, 4), 1)
        al.sync_block_all("all", 0)

    with pytest.raises(ValueError, match="swaps exchanges tiles"):
        swaps[(2,)](torch.zeros(4, device="npu"))
