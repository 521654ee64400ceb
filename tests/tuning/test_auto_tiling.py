"""`configs=[]`. Any of the invented configurations may win, so each one is checked."""

import random

import pytest
import torch
import triton
import triton.backends.ascend.runtime
import triton.language as tl

from lowland.tuning.axes import Axis, BlockUses


@triton.jit
def increment(out, x, n, SPAN: tl.constexpr, STEP: tl.constexpr):
    start = tl.program_id(axis=0).to(tl.int64) * SPAN
    for turn in range(SPAN // STEP):
        i = start + STEP * turn + tl.arange(0, STEP)
        tl.store(out + i, tl.load(x + i, n > i) + 1, n > i)


@triton.jit
def increment_in_strides(out, x, n, STEP: tl.constexpr):
    for start in range(tl.program_id(0) * STEP, n, tl.num_programs(0) * STEP):
        i = start + tl.arange(0, STEP)
        tl.store(out + i, tl.load(x + i, i < n) + 1, i < n)


@triton.jit
def row_sums(out, x, rows, columns, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    index = ROWS * tl.program_id(0) + tl.arange(0, ROWS)
    row, live = index, index < rows
    sums = tl.zeros((ROWS,), tl.float32)
    for start in tl.range(0, columns, COLUMNS):
        index = start + tl.arange(0, COLUMNS)
        sums += tl.sum(tl.load(x + row[:, None] * columns + index, live[:, None] & (index < columns), 0), 1)
    tl.store(out + row, sums, live)


HINTS = {"split_params": {"x": "SPAN"}, "tiling_params": {"x": "STEP"}, "low_dim_axes": ["x"], "reduction_axes": []}


def check_every_config(fn, grid, expected, *args, key=("n",), hints=None, **given):
    kernel = triton.autotune([], key, hints=hints, do_bench=lambda work, quantiles: 0)(fn)
    out = torch.zeros_like(expected)
    kernel[grid](out, *args, **given)
    assert torch.equal(out, expected)
    for config in kernel.configs:
        fn[grid](out.zero_(), *args, **given, **config.kwargs)
        assert torch.equal(out, expected), config
    return kernel


def by_span(meta):
    return (triton.cdiv(meta["n"], meta["SPAN"]),)


def test_roles_are_read_from_the_source():
    assert BlockUses(increment.tree).axes(["n"], ["SPAN", "STEP"]) == [Axis("n", "SPAN", "STEP")]
    assert BlockUses(increment_in_strides.tree).axes(["n"], ["STEP"]) == [Axis("n", tile="STEP")]
    assert BlockUses(row_sums.tree).axes(["columns", "rows"], ["ROWS", "COLUMNS"]) == [
        Axis("columns", tile="COLUMNS"),
        Axis("rows", split="ROWS"),
    ]


@pytest.mark.parametrize("n", [0, 1, 5000])
@pytest.mark.parametrize(
    ("grid", "given"),
    [(by_span, {}), (by_span, {"SPAN": 3000}), (by_span, {"STEP": 48}), ((3,), {}), (lambda meta: (2, 1), {})],
)
def test_the_axis_is_covered_whatever_the_caller_fixes(n, grid, given):
    x = torch.rand(n)
    check_every_config(increment, grid, x + 1, x, n, **given)


def test_a_smaller_grid_gets_larger_spans():
    x, out = torch.rand(100), torch.zeros(100)
    check_every_config(increment, (4,), x + 1, x, 100)[(2,)](out, x, 100)
    assert torch.equal(out, x + 1)


def test_a_grid_stride_loop_is_tiled():
    x = torch.rand(20000)
    assert len(check_every_config(increment_in_strides, (3,), x + 1, x, len(x)).configs) > 1


@pytest.mark.parametrize("seed", range(2))
def test_two_axes(seed):
    rows, columns = random.Random(seed).sample(range(1, 300), 2)
    x = torch.randint(9, (rows, columns)).float()

    def grid(meta):
        return (triton.cdiv(rows, meta["ROWS"]),)

    check_every_config(row_sums, grid, x.sum(1), x, rows, columns, key=["rows", "columns"])


def test_hints_name_the_roles():
    x = torch.rand(700)
    check_every_config(increment, by_span, x + 1, x, 700, key={"x": "n"}, hints=HINTS)


def test_what_cannot_be_invented_is_named():
    x = torch.rand(4, 4)
    with pytest.raises(ValueError, match=r"Missing required arguments: \['COLUMNS'\]"):
        triton.autotune([], ["rows"])(row_sums)[(1,)](x, x, 4, 4)


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ({"x": "n"}, {"split_params": None}, "split_params must be a dict"),
        ({"x": "n"}, {"reduction_axes": "x"}, "reduction_axes must be a list"),
        ({"x": "n"}, {"low_dim_axes": ["y"]}, "not in 'key'"),
        ({"q": "n"}, {}, "All keys in 'key' must be valid axis names"),
        (["n"], {}, "'key' must be a dict"),
    ],
)
def test_bad_hints(key, change, message):
    with pytest.raises(ValueError, match=message):
        triton.autotune([], key, hints=HINTS | change)(increment)
