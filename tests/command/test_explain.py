"""`lowland explain`, and the kernel's lines in debuggers."""

import os
import re
import subprocess
import sys

import pytest

PROGRAM = """
import numpy as np
import triton
import triton.language as tl

@triton.jit
def mixed(x, places, out, n):
    i = tl.arange(0, 64)
    row = tl.load(x + i, i < n)
    picked = tl.load(x + tl.load(places + i))
    thirds = tl.load(x + 3 * i)
    looped = tl.load(x + i % 3)
    slow = tl.extra.libdevice.lgamma(row)
    quick = tl.exp(picked + thirds + looped)
    tl.store(out + i, slow + quick)

mixed[(1,)](np.ones(200, np.float32), np.arange(64, dtype=np.int32), np.zeros(64, np.float32), 50)
"""


@pytest.fixture
def program(tmp_path):
    (path := tmp_path / 'a "100%" kernel.py').write_text(PROGRAM)
    return path


def lowland(*arguments, tool=(), **environment):
    command = [*tool, sys.executable, "-m", "lowland", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, check=True)


def test_each_line_gets_its_form_and_the_reason(program):
    report = lowland("explain", program).stderr
    said = dict(re.findall(r"^ +\d+  (\w+)[^\n]*\n((?: {11}.*\n)+)", report, re.MULTILINE))
    assert str(program) in report
    assert re.search(r"vector +contiguous load .* loop bound", said["row"])
    assert re.search(r"gather .* depend on a tile of data", said["picked"])
    assert re.search(r"strided .* steps by 3 elements", said["thirds"])
    assert re.search(r"gather .* period of 3", said["looped"])
    assert re.search(r"scalar +`lgamma`", said["slow"])
    assert re.fullmatch(r" +vector +\d+ lanes\n", said["quick"])


@pytest.mark.needs("addr2line")
def test_the_loaded_code_names_the_kernels_lines(program, tmp_path):
    lowland("run", program, LOWLAND_LINES="1", TRITON_CACHE_DIR=str(tmp_path / "cache"))
    (library,) = (tmp_path / "cache").rglob("*.so")
    every_address = "\n".join(map(hex, range(library.stat().st_size)))
    places = subprocess.check_output(["addr2line", "-e", library], input=every_address, text=True)
    assert {9, 10, 13, 14, 15} <= set(map(int, re.findall(re.escape(str(program)) + r":(\d+)", places)))


FOR_A_GPU = """
import triton
from triton.backends.compiler import GPUTarget
import triton.language as tl

@triton.jit
def mixed(x, places, out, n):
    i, p = tl.arange(0, 128), tl.arange(0, 64)
    total = tl.zeros((128, 128), tl.float32)
    for start in range(0, n, 64):
        left = tl.load(x + tl.minimum(i, n - 1)[:, None] * n + (start + p)[None, :])
        right = tl.load(x + (start + p)[:, None] * 128 + i[None, :])
        total = tl.dot(left, right, total)
    row = tl.load(x + tl.arange(0, 4096), tl.arange(0, 4096) < n)
    picked = tl.load(x + tl.load(places + i))
    thirds = tl.load(x + 3 * i)
    top = tl.max(row, 0)
    tl.store(out + i, tl.sum(total, 1) + picked + thirds + top)

types = {"x": "*fp16", "places": "*i32", "out": "*fp32", "n": "i32"}
aligned = {(0,): [["tt.divisibility", 16]]}
triton.compile(triton.compiler.ASTSource(mixed, types, {}, aligned), GPUTarget("cuda", 90, 32), {"num_warps": 8})
"""


def test_code_for_a_gpu_is_explained(program):
    program.write_text(FOR_A_GPU)
    report = lowland("explain", program).stderr
    said = dict(re.findall(r"^ +\d+  (\w+)[^\n]*\n((?: {11}.*\n)+)", report, re.MULTILINE))
    assert " on sm_90" in report
    assert re.search(r"ahead +a pipeline of \d stages", said["for"])
    assert re.search(r"ahead .* by the copy engine", said["left"])
    assert re.search(r"tensor +product of f16 by wgmma", said["total"])
    assert re.search(r"vector +load of 16 bytes a thread; tested at run time for edges\n", said["row"])
    assert re.search(r"gather .* depend on a tile of data", said["picked"])
    assert re.search(r"strided .* no axis", said["thirds"])
    assert re.search(r"vector +`reduce` .* shuffles", said["top"])
