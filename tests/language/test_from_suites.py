"""Faults that other projects' suites found."""

import os

import pytest
import torch
import triton
import triton.language as tl


def test_a_broadcast_pair_can_be_stored_as_its_first(check):
    @triton.jit
    def stretched(row, column):
        both = tl.broadcast(row, column)
        return both

    row = torch.arange(3.0)[None]
    check(stretched, row, torch.ones(2, 1), want=row.expand(2, 3))


@pytest.mark.parametrize(
    "factor, scale, depth, message",
    [
        (tl.bfloat16, tl.uint8, 32, "dtype bf16 for the format fp16"),
        (tl.float16, tl.float32, 32, "dtype fp32 for a scale"),
        (tl.float16, tl.uint8, 64, "last dimension 32 must equal .* 64"),
    ],
)
def test_dot_scaled_checks_its_operands(traced, factor, scale, depth, message):
    def product():
        left, right = tl.zeros((4, 32), factor), tl.zeros((depth, 4), tl.float16)
        return tl.dot_scaled(left, tl.zeros((4, 1), scale), "fp16", right, None, "fp16")

    with pytest.raises((TypeError, ValueError), match=message):
        traced(product)


def test_a_kernel_can_read_its_warp_count():
    @triton.jit
    def count(out):
        tl.store(out + tl.arange(0, tl.extra.cuda.num_threads()), tl.extra.cuda.num_warps())

    out = torch.zeros(65, dtype=torch.int32)
    count[(1,)](out, num_warps=2)
    assert out.tolist() == [2] * 64 + [0]


def test_a_scope_puts_knobs_back(monkeypatch):
    monkeypatch.delenv("TRITON_DEBUG", raising=False)
    knobs = triton.knobs.runtime
    with knobs.scope():
        knobs.debug, knobs.launch_enter_hook = True, print
        assert os.environ["TRITON_DEBUG"] == "1"
    assert "TRITON_DEBUG" not in os.environ and not knobs.launch_enter_hook


def test_npu_operators_take_the_dtypes_that_ascends_do():
    truths = torch.tensor([True, False]).npu()
    assert (truths // truths[:1]).abs().tolist() == [True, False]
    assert (torch.tensor([-7, 7]).npu() // 2).abs().tolist() == [4, 3]
    assert torch.isclose(truths.float(), torch.ones(2).double().npu()).tolist() == [True, False]
    torch.manual_seed(1)
    floats = torch.randn(64, device="npu")
    torch.manual_seed(1)
    assert torch.equal(torch.randn(64, device="npu", dtype=torch.int32), floats.int())


def test_running_sums_of_halves_are_rounded_once():
    ones = torch.ones(600, 3, dtype=torch.bfloat16)
    assert torch.equal(ones.npu().cumsum(0).cpu(), ones.float().cumsum(0).bfloat16())
    assert ones.npu().cumsum(0, dtype=torch.float32)[-2, 0].item() == 599


def test_rsqrt_of_a_short_npu_tensor_is_rounded_once():
    for values in torch.linspace(1, 4, 60, dtype=torch.bfloat16).split(3):
        assert torch.equal(values.npu().rsqrt().cpu(), values.double().rsqrt().bfloat16())


def test_sigmoid_of_bools_asks_for_floats(check):
    with pytest.raises(triton.CompilationError, match="Expected dtype"):
        check(tl.sigmoid, torch.ones(2, dtype=torch.bool), want=torch.ones(2), device="npu")


@pytest.mark.parametrize("four, one", [(tl.rand4x, tl.rand), (tl.randn4x, tl.randn), (tl.randint4x, tl.randint)])
def test_four_random_tiles_can_be_stored_as_their_first(four, one):
    @triton.jit
    def draw(out, function: tl.constexpr):
        numbers = function(5, tl.arange(0, 8))
        tl.store(out + tl.arange(0, 8), numbers)

    got, want = torch.zeros(2, 8)
    draw[(1,)](got, four)
    draw[(1,)](want, one)
    assert torch.equal(got, want) and want.all()


def test_unpacking_drops_spare_items(check):
    @triton.jit
    def difference(x):
        first, second = 3 * x, x, 0
        return first - second

    check(difference, torch.ones(2), want=torch.full((2,), 2.0))


def test_tl_math_has_libdevice_as_in_triton_2(check):
    x = torch.tensor([0.5, 2.0])
    check(tl.math.pow, x, x, want=x**x)
    check(tl.math.max, x, x.flip(0), want=[2.0, 2.0])


def test_tritons_own_combining_functions_can_be_borrowed(check):
    @triton.jit
    def folds(x):
        total, product = tl.reduce(x, 0, tl.standard._sum_combine), tl.reduce(x, 0, tl.standard._prod_combine)
        least, most = tl.reduce(x, 0, tl.standard._elementwise_min), tl.reduce(x, 0, tl.standard._elementwise_max)
        return tl.join(tl.join(total, product), tl.join(least, most))

    check(folds, torch.tensor([2.0, 3.0, 7.0]), want=[[12.0, 2.0], [42.0, 7.0]])
