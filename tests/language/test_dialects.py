"""Who gets Ascend's definitions, and that a kernel gives what its source says either way."""

import random
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch_npu  # noqa: F401
import triton
import triton.language as tl
from triton.language.extra import libdevice

from lowland.language.dialects import Dialect


def tile(dtype):
    return tl.load(tl.program_id(0).to(tl.pointer_type(dtype)) + tl.arange(0, 4))


@pytest.mark.parametrize(
    ("function", "upstream", "ascend"),
    [
        (lambda: tile(tl.int1), tl.int1, tl.int1),
        (lambda: tile(tl.int1) + tile(tl.int1), tl.int1, tl.int32),
        (lambda: tile(tl.int1).to(tl.int8, bitcast=True), tl.int8, tl.int8),
        (lambda: tl.sum(tile(tl.int1)), tl.uint32, tl.int32),
        (lambda: tl.sum(tile(tl.int8)), tl.int32, tl.int32),
        (lambda: tl.sum(tile(tl.float16), dtype=tl.float32), tl.float32, tl.float32),
        (lambda: tl.max(tile(tl.int16)), tl.int32, tl.int32),
        (lambda: libdevice.ilogb(tile(tl.float32)), tl.int32, tl.float32),
        (lambda: tl.maximum(tile(tl.float16), 0.0), tl.float16, tl.float32),
        (lambda: tl.minimum(100, tile(tl.int8)), tl.int8, tl.int32),
        (lambda: tl.maximum(tile(tl.bfloat16), tile(tl.bfloat16)), tl.bfloat16, tl.float32),
        (lambda: tl.clamp(0.5, 0.1, tile(tl.float16)), tl.float16, tl.float32),
        (lambda: tl.fma(2.0, 3.0, tile(tl.bfloat16)), tl.bfloat16, tl.float32),
        (lambda: tl.fdiv(tile(tl.float16), tile(tl.float16)), tl.float32, tl.float16),
        (lambda: tl.cumsum(tile(tl.bfloat16)), tl.bfloat16, tl.float32),
        (lambda: tl.cumprod(tile(tl.bfloat16)), tl.bfloat16, tl.float32),
        (lambda: tl.cumprod(tile(tl.uint8)), tl.uint32, tl.uint8),
        (lambda: tl.max(tile(tl.bfloat16), 0, return_indices=True)[0], tl.bfloat16, tl.float32),
        (lambda: tl.topk(tile(tl.float16), 2), tl.float32, tl.float32),
    ],
)
def test_types(traced, function, upstream, ascend):
    assert (traced(function).dtype, traced(function, ascend=True).dtype) == (upstream, ascend)


def test_the_docs_list_every_field():
    page = (Path(__file__).parents[2] / "docs/reference/kernels.md").read_text()
    assert [field for field in Dialect._fields[1:] if f"`{field}`" not in page] == []


@triton.jit
def reductions(flags, small, halves, out):
    at = tl.arange(0, 512)
    flag, number = tl.load(flags + at), tl.load(small + at)
    tl.store(out, tl.sum(flag))
    tl.store(out + 1, tl.sum(number))
    tl.store(out + 2, tl.sum(tl.load(halves + at), dtype=tl.float32))
    tl.store(out + 3, tl.max(number) * 2)
    tl.store(out + 4, not tl.load(small))
    tl.store(out + 5, tl.sum(flag + flag + flag))


def test_an_ascend_program_gets_what_its_source_says():
    inputs = torch.ones(512).bool(), torch.full((512,), 100).char(), torch.full((512,), 2000).half()
    out = torch.empty(6, device="npu")
    reductions[(1,)](*(each.npu() for each in inputs), out)
    assert out.tolist() == [512, 51200, 1024000, 200, 0, 1536]


@triton.jit
def narrow_totals(flags, small, out, trips):
    at = tl.arange(0, 4)
    total, votes, last = tl.zeros((), tl.int8), tl.load(flags + at), tl.zeros((4,), tl.int8)
    for _ in range(trips):
        total += tl.sum(tl.load(small + at))
        votes += tl.load(flags + at)
        last = tl.load(flags + at)
    tl.store(out + at, total + votes + last)


def test_an_ascend_program_carries_narrow_integers_through_a_loop():
    flags, small = torch.tensor([True, False, True, False]), torch.full((4,), 100).char()
    out = torch.empty(4, dtype=torch.int32)
    with pytest.raises(triton.CompilationError, match="Loop-carried variable total"):
        narrow_totals[(1,)](flags, small, out, 200)
    narrow_totals[(1,)](flags.npu(), small.npu(), out := out.npu(), 200)
    assert out.tolist() == [80202, 80000] * 2


def random_logic(draw, depth):
    """A function of three bool tiles, which NumPy-like operators give the same meaning in PyTorch."""
    if not depth:
        index = draw.randrange(3)
        return lambda tiles, where: tiles[index]
    a, b, c = (random_logic(draw, draw.randrange(depth)) for _ in range(3))
    return draw.choice(
        [
            lambda *x: ~a(*x),
            lambda *x: ~(a(*x) & b(*x)),
            lambda *x: a(*x) | b(*x),
            lambda *x: ~(a(*x) ^ b(*x)),
            lambda *x: ~x[1](a(*x), b(*x), c(*x)),
            lambda *x: ~a(*x).reshape(2, 4).reshape(8),
        ]
    )


@triton.jit
def logic(table, out, function: tl.constexpr):
    at = tl.arange(0, 8)
    tiles = [tl.load(table + 8 * row + at) for row in tl.static_range(3)]
    tl.store(out + at, tl.where(function(tiles, tl.where), 1, 0))


@pytest.mark.parametrize("seed", range(6))
def test_logic_on_loaded_bools(seed):
    function = random_logic(random.Random(seed), 4)
    table = torch.tensor([[row >> bit & 1 for row in range(8)] for bit in range(3)], dtype=torch.bool)
    out = torch.empty(8, device="npu")
    logic[(1,)](table.npu(), out, function)
    assert out.tolist() == function(table, torch.where).tolist()


KERNEL = """
import triton, triton.language as tl
@triton.jit
def twice(flag, out):
    tl.store(out, tl.load(flag) + tl.load(flag))
"""
PROGRAM = """
import importlib, sys, torch, triton

def run(package):
    device = triton.runtime.driver.active.get_active_torch_device()
    flag, out = torch.ones(1, dtype=torch.bool, device=device), torch.zeros(1, device=device)
    triton.jit(importlib.import_module(package + ".kernel").twice.fn)[(1,)](flag, out)
    print(device.type, int(out.item()))

run("portable"), run("for_ascend"), run("names_it")
import torch_npu
run("portable")
from torch_npu.contrib import transfer_to_npu
run("portable"), run("for_ascend")
"""


def test_only_a_program_that_asks_for_ascend_gets_its_dialect(tmp_path, monkeypatch):
    portable = "def is_ascend(x): return x.device.type == 'npu'  # device='npu'"
    packages = {
        "portable": ("", portable),
        "for_ascend": ("import torch_npu", ""),
        "names_it": ("", "DEVICE = 'npu:0'"),
    }
    for package, (start, ending) in packages.items():
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").write_text(start)
        (tmp_path / package / "kernel.py").write_text(KERNEL + ending)
    (tmp_path / "main.py").write_text(PROGRAM)
    monkeypatch.setenv("LOWLAND_BACKEND", "cpu")
    monkeypatch.setenv("TORCH_DEVICE_BACKEND_AUTOLOAD", "1")  # beside a GPU too
    printed = subprocess.check_output([sys.executable, tmp_path / "main.py"], text=True)
    assert printed.splitlines() == ["npu 0", "npu 2", "npu 2", "npu 2", "npu 0", "npu 0"]
