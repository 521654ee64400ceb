"""What --soc adds."""

import pytest
import torch
import triton
import triton.language as tl

from lowland.check.launches import CheckedKernel
from lowland.jit.compiled import Target
from lowland.jit.options import Options
from lowland.jit.places import default_place

BARE = 3
ANNOTATED: tl.constexpr = 7


@triton.jit
def copy(x, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, mask=i < n), mask=i < n)


def npu(count, dtype=torch.float32):
    return torch.ones(count, dtype=dtype, device="npu")


def kinds(findings):
    return [each.kind for each in findings()]


def test_a_block_of_48000_floats_overflows_when_it_is_held_twice(check):
    """The figure is the one that triton-ascend's issue 302 reports from a 910B3."""
    findings = check(soc="Ascend910B3")
    copy[(1,)](npu(9), npu(9), 9, 48000, multibuffer=False)
    assert not findings()
    copy[(1,)](npu(9), npu(9), 9, 48000)
    (finding,) = findings()
    assert (finding.kind, finding.severity) == ("buffer-overflow", "warning") and "estimated" in finding.message
    assert (8 * finding.details["estimated_bytes"], 8 * finding.details["limit_bytes"]) == (3_072_000, 1_572_864)
    assert [(tile["shape"], tile["copies"]) for tile in finding.details["tiles"]] == [([48000], 2)]
    assert finding.details["would_fit"] == [{"BLOCK": 24576}]


@pytest.mark.parametrize(
    ("soc", "unrolls", "overflows"),
    [("Ascend950", True, True), ("Ascend950", False, False), ("Ascend910_93", True, False)],
)
def test_an_unrolled_loop_overflows_a_950(check, soc, unrolls, overflows):
    """As triton-ascend's issue 2246 reports."""

    @triton.jit
    def log_sum(x, out, N: tl.constexpr, BLOCK: tl.constexpr, UNROLLS: tl.constexpr):
        top, total = -1e30, 0.0
        for start in (tl.static_range if UNROLLS else tl.range)(0, N, BLOCK):
            i = start + tl.arange(0, BLOCK)
            part = tl.load(x + i, mask=i < N, other=-1e30).to(tl.float32)
            new_top = tl.maximum(top, tl.max(part))
            total = total * tl.exp(top - new_top) + tl.sum(tl.exp(part - new_top))
            top = new_top
        tl.store(out, top + tl.log(total))

    findings = check(soc=soc)
    # The estimate needs no run, so the nineteen trips never reach the C compiler.
    source = triton.compiler.ASTSource(
        log_sum, {"x": "*bf16", "out": "*fp32"}, {"N": 151936, "BLOCK": 8192, "UNROLLS": unrolls}
    )
    kernel = CheckedKernel(log_sum, source.descriptions(), Options.read({}, False), Target(True, 0))
    kernel.fit.check_launch((1, 1, 1), {}, [])
    assert kinds(findings) == ["buffer-overflow"] * overflows
    assert all(not each.details["would_fit"] and "tl.static_range" in each.notes[-1] for each in findings())


def test_an_atomic_on_500000_integers_overflows(check):
    @triton.jit
    def kernel(x, out, N: tl.constexpr):
        tl.atomic_and(out + tl.arange(0, N), tl.load(x + tl.arange(0, N)))

    findings = check(soc="Ascend950")
    kernel[(1,)](npu(500_000, torch.int8), npu(500_000, torch.int8), 500_000)
    assert [each.details["would_fit"] for each in findings()] == [[{"N": 248 << 10}]]


def test_short_rows_are_padded_and_each_size_is_tried(check):
    @triton.jit
    def kernel(x, stride, ROWS: tl.constexpr, WIDTH: tl.constexpr):
        tl.static_assert(ROWS & (ROWS - 1) == 0)
        at = x + tl.arange(0, ROWS)[:, None] * stride + tl.arange(0, WIDTH)[None, :]
        tl.store(at, tl.load(at) * 2)

    findings = check(soc="Ascend910B")
    kernel[(1,)](npu(4096 * 3, torch.bfloat16), 3, 4096, 3)
    (finding,) = findings()
    assert (finding.details["estimated_bytes"], finding.details["would_fit"]) == (
        2 * 4096 * 32,
        [{"ROWS": 2048}, {"WIDTH": 1}],
    )


def test_the_autotuner_checks_every_configuration_and_keeps_one_that_fits(check):
    @triton.autotune([triton.Config({"BLOCK": size}) for size in (65536, 8, 16)], key=[])
    @triton.jit
    def kernel(x, BLOCK: tl.constexpr):
        i = tl.arange(0, BLOCK)
        tl.store(x + i, tl.load(x + i, mask=i < 8), mask=i < (9 if BLOCK == 16 else 8))

    findings = check(soc="Ascend910B")
    kernel[(1,)](npu(8))
    assert kinds(findings) == ["out-of-bounds"] and kernel.best_config.kwargs == {"BLOCK": 8}


def test_launches(check, monkeypatch):
    findings = check(soc="Ascend910B")
    copy[(65535,)](npu(9), npu(9), 9, 4, num_warps=4, enable_flatten=True, maxnreg=None)
    monkeypatch.setenv("TRITON_ALL_BLOCKS_PARALLEL", "1")
    copy[(65536,)](npu(9), npu(9), 9, 4)
    assert not findings()
    monkeypatch.delenv("TRITON_ALL_BLOCKS_PARALLEL")
    copy[(256, 256)](npu(9), npu(9), 0, 4)
    copy[(1,)](npu(9), npu(9), 9, 4, maxnreg=64)
    copy[(1,)](torch.ones(9), torch.ones(9), 9, 4)
    assert kinds(findings) == ["grid-too-large", "unsupported-option", "cpu-tensor"]
    assert [each.source.partition("(")[0] for each in findings()] == ["copy["] * 3
    assert findings()[2].details["arguments"] == ["x", "out"]


@triton.jit
def lenient(x, counts, n):
    i = tl.arange(0, 6)
    a = tl.load(x + i)
    for step in range(n):
        if step == BARE:
            break
        if step == ANNOTATED:
            return
    wide = a.to(tl.float64)
    whole = tl.load(counts + i).to(tl.int32)
    square = tl.dot(a[:, None], a[None, :], allow_tf32=True)
    turned = tl.gather(whole, i, 0) + tl.extra.libdevice.cbrt(a) + tl.extra.libdevice.tanh(a)
    if x.dtype.element_ty == tl.int8:
        turned = turned.to(tl.float8e5)
    tl.store(x + i, wide + tl.sum(square, 0) + turned)


@pytest.mark.parametrize("soc", ["Ascend910B", "Ascend950"])
def test_what_the_language_or_the_chip_lacks(check, soc):
    findings = check(soc=soc)
    lenient[(1,)](npu(6), npu(6, torch.uint8), 2, compile_mode="simt_only")
    expected = [
        ("unsupported-operation", "error", "i = tl.arange"),
        ("unsupported-syntax", "error", "if step == BARE"),
        ("unsupported-syntax", "error", "break"),
        ("unsupported-syntax", "error", "return"),
        *[("unsupported-dtype", "error", "wide ="), ("unsupported-dtype", "warning", "whole =")] * (soc != "Ascend950"),
        ("unsupported-operation", "error", "square ="),
        *[("unsupported-operation", "error", "turned = tl.gather")] * 2,
    ]
    found = [
        (each.kind, each.severity, each.source[: len(want[2])]) for each, want in zip(findings(), expected, strict=True)
    ]
    assert found == expected


def test_without_a_chip_none_of_that_counts(check):
    findings = check()
    lenient[(1,)](torch.ones(6), torch.ones(6, dtype=torch.uint8), 2, maxnreg=64)
    assert not findings()


def test_a_kernel_for_a_gpu_runs_unchecked_and_says_so(check, monkeypatch):
    findings, launched = check(soc="Ascend910B"), []
    monkeypatch.setattr(CheckedKernel, "_launch", lambda self, grid, slots, place: launched.append(slots))
    source = triton.compiler.ASTSource(copy, {"x": "*fp32", "out": "*fp32", "n": "i32"}, {"BLOCK": 65536})
    kernel = CheckedKernel(copy, source.descriptions(), Options.read({}, False), Target(True, 90))
    kernel.launch((1, 1, 1), (npu(1), npu(1), 1, 65536), {}, bytes(24), default_place())
    assert kernel.asm["cu"] == triton.compile(source, triton.backends.compiler.GPUTarget("cuda", 90, 32)).asm["cu"]
    assert launched == [bytes(24)] and kinds(findings) == ["buffer-overflow", "unchecked"]
