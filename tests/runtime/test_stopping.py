"""Ctrl-C and wild addresses, each in a process of its own."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from lowland._core import cuda

INTERRUPTED = Path(__file__).with_name("interrupted.py")


def python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=200, env=os.environ | environment)


@pytest.mark.parametrize("threads", [[], ["torch"]], ids=["our threads", "PyTorch's threads"])
def test_ctrl_c_ends_kernels_that_never_would(threads):
    cases = ["one_program", "many_programs", "only_the_last_program", "polling", "holding_locks", "printing"]
    cases += ["in_the_maths_library", "after_a_fork", "with_a_handler_that_returns", "under_the_checker"]
    done = python(INTERRUPTED, *threads, *cases)
    assert (done.returncode, done.stdout.split()[::2]) == (0, cases), done.stderr


@pytest.mark.parametrize("case", ["generating_code", "compiling", "compiling_on_another_thread", "compiling_for_a_gpu"])
def test_ctrl_c_ends_a_compile_and_leaves_nothing(tmp_path, case):
    if case == "compiling_for_a_gpu":
        try:
            cuda.nvrtc()
        except NotImplementedError as missing:
            pytest.skip(str(missing))
    (tmp_path / "tmp").mkdir()
    done = python(INTERRUPTED, case, TMPDIR=str(tmp_path / "tmp"), TRITON_CACHE_DIR=str(tmp_path / "cache"))
    assert done.returncode == 0, done.stderr
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []
    commands = [" ".join(each.info["cmdline"] or ()) for each in psutil.process_iter(["cmdline"])]
    assert not [command for command in commands if str(tmp_path) in command]


WILD = """
import resource, sys, numpy as np, triton, triton.language as tl
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
@triton.jit
def stray(small, table, offsets):
    at = tl.arange(0, 64) + 64 * tl.program_id(0).to(tl.int64)
    first = tl.load(small + at % 64 + offsets[0])
    second = tl.load(table + at % 64 + offsets[1])
    tl.atomic_add(small + tl.arange(0, 64) + offsets[2], first + second)
    tl.store(table + at * offsets[4] + offsets[3], first)
small, table = np.zeros(64, "f"), np.zeros(1 << 20, "f")
"""
RECOVERS = """
import faulthandler
FAR = 1 << 40
for programs, which, offset in [(1, 0, FAR), (500, 1, -FAR), (1, 2, FAR), (1, 3, FAR), (4, 1, 1 << 60)]:
    try:
        stray[(programs,)](small, table, tuple(offset * (index == which) for index in range(5)))
    except RuntimeError as error:
        print(str(error).replace("\\n", " "))
    faulthandler.enable()
small[:] = 1
stray[(1,)](small, table, (0,) * 5)
assert (small == 2).all()
"""


def test_a_wild_address_raises_with_its_line_and_the_program_goes_on(tmp_path):
    (program := tmp_path / "program.py").write_text(WILD + RECOVERS)
    done = python(program)
    assert done.returncode == 0, done.stderr
    messages = done.stdout.splitlines()
    assert [int(message.split()[3]) for message in messages] == [7, 8, 9, 10, 8]
    assert all(message.startswith(f'File "{program}"') and "`lowland check`" in message for message in messages)
    assert all("the kernel stray" in message for message in messages)
    assert "nearest argument, `" in messages[0] and "outside the address space" in messages[-1]


@pytest.mark.parametrize("target", ["table", "np.zeros(64, 'f')"], ids=["a mapping", "the heap"])
def test_a_kernel_that_overruns_its_memory_says_so_and_ends_the_process(tmp_path, target):
    launch = f"try: stray[(1 << 30,)](small, {target}, (0, 0, 0, 0, 1))\nfinally: print('went on')"
    (program := tmp_path / "program.py").write_text(WILD + launch)
    done = python(program)
    assert (done.returncode, done.stdout) == (-signal.SIGSEGV, "")
    assert f"{program}:" in done.stderr and "fatal: the kernel stray" in done.stderr
    assert "`lowland check`" in done.stderr and "the process ends" in done.stderr


def test_a_fault_outside_a_kernel_takes_its_usual_course(tmp_path):
    launch = "stray[(1,)](small, table, (0,) * 5)\nimport ctypes\nctypes.string_at(8)"
    (program := tmp_path / "program.py").write_text(WILD + launch)
    plain, reported = python(program), python("-X", "faulthandler", program)
    assert (plain.returncode, plain.stderr) == (-signal.SIGSEGV, "")
    assert reported.returncode == -signal.SIGSEGV and "string_at" in reported.stderr
