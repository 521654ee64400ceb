"""Ctrl-C and faults in kernels on a GPU, while the program waits elsewhere."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

PROGRAM = Path(__file__).with_name("runaway.py")


def run(*words, environment=None, presses=True):
    """Gives what it printed, and its errors. Unstopped, a kernel would print its result."""
    command = [sys.executable, "-m", "lowland", "run", PROGRAM, *words]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as child:
        try:
            if presses and child.stdout.readline():
                time.sleep(0.5)
                child.send_signal(signal.SIGINT)
            return child.communicate(timeout=60)
        finally:
            child.kill()


def line_of(name):
    return PROGRAM.read_text().splitlines().index(f"def {name}(flag, out):") + 1


def title(name):
    return f"  {name}, at {PROGRAM}:{line_of(name)}\n"


def suspect(name):
    """Of a kernel whose first line is its only access."""
    return f"  {name}, which accesses memory at {PROGRAM}:{line_of(name) + 1}\n"


@pytest.fixture
def any_gpu(request):
    return dict(os.environ) if torch.cuda.is_available() else request.getfixturevalue("emulator")


@pytest.mark.needs("c++")
@pytest.mark.parametrize("kernel", ["locks", "counts", "nests"])
def test_ctrl_c_stops_a_loop(any_gpu, kernel):
    printed, errors = run("in_item", kernel, environment=any_gpu)
    assert "result" not in printed and "Ctrl-C stopped a kernel" in errors and title(kernel) in errors, errors
    assert "sys.excepthook" not in errors


@pytest.mark.parametrize("where", ["in_synchronize", "in_graph", "at_exit", "after_restoring_the_handler"])
def test_ctrl_c_stops_it_wherever_the_program_waits(real_gpu, where):
    printed, errors = run(where)
    assert "result" not in printed and "CUDA error" in errors, errors
    assert where == "at_exit" or title("counts") in errors, errors


def test_ctrl_c_stops_a_loop_of_products(real_gpu):
    printed, errors = run("in_item", "multiplies")
    assert "result" not in printed and "Ctrl-C stopped a kernel" in errors and title("multiplies") in errors, errors


def test_ctrl_c_ends_a_huge_grid_and_keeps_the_gpu(real_gpu):
    printed, errors = run("in_huge_grid")
    assert "interrupted, and the GPU still holds 1" in printed, errors


@pytest.mark.parametrize("case", ["with_own_handler", "launched_afterwards"])
def test_ctrl_c_spares_a_kernel(real_gpu, case):
    printed, errors = run(case)
    assert "result 7" in printed and ("handled" in printed) == (case == "with_own_handler"), errors


@pytest.mark.needs("c++")
@pytest.mark.parametrize("where", ["fault", "fault_in_thread"])
def test_a_fault_names_the_last_kernels(any_gpu, where):
    _, errors = run(where, environment=any_gpu, presses=False)
    assert errors.count(suspect("wild") + suspect("innocent") + "A GPU does not report the address") == 1, errors


@pytest.mark.needs("c++")
def test_other_errors_blame_no_kernel(any_gpu):
    _, errors = run("other_error", environment=any_gpu, presses=False)
    assert errors.endswith("RuntimeError: unrelated\n")
