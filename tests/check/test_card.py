"""Where a card would not give what the source says."""

import pytest
import torch

KERNEL = """
import triton, triton.language as tl
{imports}

@triton.jit
def larger(a, a_index, b, b_index):
    return tl.where(a > b, a, b), tl.where(a > b, a_index, b_index)

@triton.jit
def kernel(flags, small, halves, out):
    at = tl.arange(0, 256)
    flag, number, half = tl.load(flags + at), tl.load(small + at), tl.load(halves + at)
    carried = flag
    for _ in range(tl.load(small)):
        carried &= flag
    tl.store(out + at, {expression})
"""
LINE = 16


@pytest.fixture
def run(load_kernel):
    def run(expression, imports="import torch_npu"):
        tensors = (
            torch.ones(256, dtype=dtype, device="npu") for dtype in (torch.bool, torch.int8, torch.half, torch.int)
        )
        load_kernel(KERNEL.format(expression=expression, imports=imports))[(1,)](*tensors)

    return run


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("tl.sum(flag)", "counts loaded bools in int8"),
        ("tl.sum(number)", "sums in int8"),
        ("tl.sum(half, dtype=tl.float32)", "ignores `dtype`"),
        ("not number", "`not` inverts the bits"),
        ("~(flag & tl.load(flags + at % 2))[None, :].reshape(256)", "has become int8"),
        ("~(flag & (number > 0))", "has become int8"),
        ("~carried", "has become int8"),
        ("-flag", "refuses unary minus"),
        ("(number > 0) + (half > 0)", "in one bit"),
        ("tl.reduce((half, at + 5), 0, larger)[1]", "gives the position"),
    ],
)
def test_a_difference_is_reported_at_its_line(check, run, expression, words):
    findings = check()
    run(expression)
    (finding,) = findings()
    assert (finding.kind, finding.severity, finding.line) == ("differs-on-ascend", "warning", LINE)
    assert words in finding.message


def test_what_a_card_gets_right_is_not_reported(check, run):
    findings = check()
    sums = "tl.sum(flag.to(tl.int32)) + tl.sum(number > 0) + tl.sum(half, dtype=tl.float16).to(tl.int32)"
    run(f"{sums} + ~flag + ~(number > 0) + (not flag) + (flag + flag) + tl.reduce((half, at), 0, larger)[1]")
    assert not findings()


def test_a_portable_program_is_told_only_if_it_names_a_chip(check, run):
    findings = check()
    run("tl.sum(number)", imports="")
    assert not findings()
    findings = check(soc="Ascend910B3")
    run("tl.sum(number)", imports="")
    assert [finding.kind for finding in findings()] == ["differs-on-ascend"]
