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


def test_it_keeps_to_the_cpu_and_says_so():
    done = lowland("explain", "-c", "import os; print(os.environ['LOWLAND_BACKEND'])", LOWLAND_BACKEND="cuda")
    assert done.stdout == "cpu\n" and "LOWLAND_BACKEND=cuda is ignored" in done.stderr
