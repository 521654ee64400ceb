"""Offsets that wrap, division by zero, and NaNs and infinities."""

import pytest
import torch

HEAD = """import triton
import triton.language as tl

@triton.jit
def kernel(x, out, n):
    i = tl.arange(0, 8)
    a = tl.load(x + i)
"""


@pytest.fixture
def run(check, load_kernel):
    """Runs the lines after HEAD. Gives each finding's kind and line among them, from 0."""

    def run(lines, x, n=0, **settings):
        run.findings = check(**settings)
        kernel = load_kernel(HEAD + "".join(f"    {line}\n" for line in lines))
        kernel[(1,)](x, torch.zeros(8, dtype=x.dtype), n)
        return [(each.kind, each.line - HEAD.count("\n") - 1) for each in run.findings()]

    return run


@pytest.mark.parametrize(
    "lines",
    [
        ["tl.store(out + i * n * 4, a)"],  # round to where it started, so no bound is passed
        ["row = out + (tl.program_id(0) + 4) * n", "tl.store(row + i, a)"],
        ["at = i", "for _ in range(4):", "    at += n + 0 * a", "tl.store(out + at, a)"],
        ["p = out + i", "for step in range(4, 5):", "    p += step * n", "tl.store(p, a)"],
        ["tl.store(out + (i * 4 * n).to(tl.int64) + i, a)"],
    ],
)
def test_a_wrapped_offset(run, lines):
    assert run(lines, torch.ones(8, dtype=torch.int32), 2**30) == [("wrapped-offset", len(lines) - 1)]
    details = run.findings()[0].details
    assert details["exact_offset"] - details["offset"] == 2**32


def test_wrapping_that_does_no_harm(run):
    lines = [
        "tl.store(out + i * n * 4, a, mask=i < 1)",
        "tl.store(out + ((i * n * 7) & 7), a)",
        "tl.store(out + (i.to(tl.uint32) * 2654435761) % 8, a * n * n)",
        "tl.store(out + ((i + 1).to(tl.uint32) - 1), a)",
        "tl.store(out + (i.to(tl.int64) + 2**40).to(tl.int32), a)",
    ]
    assert run(lines, torch.ones(8, dtype=torch.int32), 2**30) == []


SIX_AND_ZEROS = torch.tensor([3, 1, 4, 1, 5, 9, 0, 0], dtype=torch.int32)


@pytest.mark.parametrize(
    "use",
    [
        ["tl.store(out + i, q + 1)"],
        ["tl.store(out + i, tl.flip(q, 0), mask=i < 1)"],
        ["tl.store(out + i, tl.load(x + (q & 7)))"],
        ["t = 0", "for _ in range(n):", "    t += tl.sum(q)", "if t > 0:", "    tl.store(out, 1)"],
    ],
)
def test_division_by_zero_in_a_used_lane(run, use):
    assert run(["q = 60 // a", *use], SIX_AND_ZEROS, 2) == [("division-by-zero", 0)]


def test_a_scalar_remainder_by_zero(run):
    assert run(["tl.store(out + i, a)", "tl.store(out, tl.program_id(0) % n)"], SIX_AND_ZEROS) == [
        ("division-by-zero", 1)
    ]


def test_division_by_zero_in_lanes_that_are_dropped(run):
    lines = [
        "q = 60 // a",
        "tl.store(out + i, q, mask=i < 6)",
        "tl.store(out, tl.sum(tl.where(a != 0, q, 0)))",
        "tl.store(out + i, tl.cumsum(q), mask=(a != 0) & (60 % a >= 0))",
        "tl.store(out + i, tl.load(x + (q & 7), mask=i < 6) + q * (a != 0))",
    ]
    assert run(lines, SIX_AND_ZEROS) == []


def test_wide_remainders_matter_only_on_ascend(run):
    lines, x = ["tl.store(out + i, a % 7)"], torch.full((8,), 2**24 + 1)
    assert run(lines, x) == []
    assert ("wide-remainder", 0) in run(lines, x, soc="Ascend910B")


@pytest.mark.parametrize(
    ("lines", "line", "what"),
    [
        (["b = tl.log(a - 2)", "c = tl.sqrt(b - 9)", "tl.store(out + i, c / 0, mask=i < 2)"], 0, "a NaN"),
        (["b = a + 1", "c = (b * 20000).to(tl.float16)", "tl.store(out + i, c - c)"], 1, "an infinity"),
        (["b = tl.full((8,), 3e38, tl.float32) - a", "c = tl.sum(b)", "tl.store(out, c)"], 1, "an infinity"),
        (["b = a[:, None] * 1e30", "c = tl.dot(b, b.T)", "tl.store(out + i, tl.max(c, 0))"], 1, "an infinity"),
        (["b = tl.load(x + i, i < n, -float('inf'))", "c = b - tl.max(b)", "tl.store(out + i, c)"], 1, "a NaN"),
    ],
)
def test_the_first_operation_to_leave_the_finite(run, lines, line, what):
    assert run(lines, torch.arange(8.0), nan=True) == [("non-finite", line)]
    assert run.findings()[0].message.endswith(what)


def test_what_is_not_made_or_not_used_is_not_reported(run):
    lines = [
        "b = tl.load(x + i, i < 5, -float('inf'))",
        "tl.store(out + i, tl.exp(b - tl.max(b)) + a * 2)",
        "tl.store(out + i, tl.where(a > 0, tl.log(a), 0))",
    ]
    assert run(lines, torch.tensor([0, 1, 2, 3, 4, float("nan"), float("inf"), -1]), nan=True) == []
    assert run(["tl.store(out + i, tl.log(a))"], torch.zeros(8)) == []
