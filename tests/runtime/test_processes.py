"""Kernels among processes and threads. Each case is a program of its own, since it changes the whole process."""

import subprocess
import sys
import textwrap

import pytest

KERNEL = """
import os
import numpy
import triton
import triton.language as tl

SCALE = tl.constexpr(3)

@triton.jit
def shift(x):
    return x + 1

@triton.jit
def affine(out, x, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, shift(tl.load(x + i, i < n) * SCALE), i < n)

def apply(x, out):
    affine[(triton.cdiv(len(x), 1024),)](out, x, len(x), 1024)
    return out

def is_right(n=1 << 20):
    x = numpy.arange(n, dtype=numpy.int32)
    return bool((apply(x, numpy.empty_like(x)) == 3 * x + 1).all())

def own_threads():
    return sum(open(f"/proc/self/task/{task}/comm").read() == "lowland\\n" for task in os.listdir("/proc/self/task"))

def in_fork(work):
    child = os.fork()
    if child == 0:
        os._exit(0 if work() else 1)
    return os.waitpid(child, 0)[1] == 0
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    compiler = tmp_path / "counting-cc"
    compiler.write_text(f'#!/bin/sh\necho >>"{tmp_path}/compiles"\nexec cc "$@"\n')
    compiler.chmod(0o700)
    monkeypatch.setenv("LOWLAND_CC", str(compiler))
    monkeypatch.setenv("LOWLAND_BACKEND", "cpu")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")

    def run(program, kernel=KERNEL):
        (tmp_path / "kernel.py").write_text(kernel)
        (tmp_path / "program.py").write_text(textwrap.dedent(program))
        command = [sys.executable, "-m", "lowland", "run", str(tmp_path / "program.py")]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=200).stdout.split()

    return run


def test_64_cold_processes_compile_once(run, tmp_path):
    program = """
        import multiprocessing, kernel

        def work(start):
            start.wait()
            raise SystemExit(not kernel.is_right(5000))

        forks = multiprocessing.get_context("fork")
        start = forks.Barrier(64)
        processes = [forks.Process(target=work, args=[start]) for _ in range(64)]
        for process in processes:
            process.start()
        print(*(process.join() or process.exitcode for process in processes))
    """
    assert run(program) == ["0"] * 64
    assert (tmp_path / "compiles").read_text() == "\n"


def test_spawned_workers_use_the_npu_and_a_cache_chosen_after_import(run, tmp_path):
    program = """
        import multiprocessing, os, torch, torch_npu, kernel

        def work(n):
            x = torch.rand(n, device="npu")
            return torch.allclose(kernel.apply(x, torch.empty_like(x)), 3 * x + 1)

        if __name__ == "__main__":
            os.environ.update(HOME=os.path.dirname(__file__), TRITON_CACHE_DIR="~/later")
            with multiprocessing.get_context("spawn").Pool(2) as pool:
                print(*pool.map(work, [70001, 70001]), work(70001))
    """
    assert run(program) == ["True"] * 3
    assert len(list(tmp_path.glob("later/*/*.cpu"))) == 1
    assert not (tmp_path / "cache").exists()


def test_an_edited_helper_or_constant_is_never_stale(run, tmp_path):
    program = "import kernel, numpy; print(*kernel.apply(numpy.array([10]), numpy.array([0])))"
    edits = [KERNEL, KERNEL.replace("x + 1", "x + 2"), KERNEL.replace("constexpr(3)", "constexpr(4)"), KERNEL]
    assert [run(program, text) for text in edits] == [["31"], ["32"], ["41"], ["31"]]
    assert (tmp_path / "compiles").read_text() == "\n" * 3


def test_pytorch_sets_the_threads_and_forks_go_on_working(run):
    program = """
        import os, torch, kernel
        from lowland._core import cpu, runtime

        torch.set_num_threads(1)
        before = len(os.listdir("/proc/self/task"))
        print(kernel.is_right(), runtime.thread_count() == 1, len(os.listdir("/proc/self/task")) == before)
        torch.set_num_threads(2)
        print(kernel.is_right(), runtime.thread_count() == min(2, cpu.count()), kernel.own_threads() == 0)
        # So far only a kernel has used PyTorch's threads, which must not hang the child's operators.
        print(kernel.in_fork(lambda: kernel.is_right() and torch.ones(1 << 20).sum() == 1 << 20), kernel.is_right())
    """
    assert run(program) == ["True"] * 8


def test_a_child_forked_before_lowland_was_imported(run, monkeypatch):
    monkeypatch.setenv("TORCH_DEVICE_BACKEND_AUTOLOAD", "0")
    program = """
        import os, sys, torch
        torch.ones(1 << 22).exp()
        if os.fork() == 0:
            assert "lowland" not in sys.modules
            import kernel
            print(kernel.is_right(), kernel.is_right(), flush=True)
            os._exit(0)
        os.wait()
    """
    assert run(program) == ["True", "True"]
