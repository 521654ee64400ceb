"""Atomics on tiles lose no update in memory that other processes change too."""

import mmap
import multiprocessing
from multiprocessing import reduction

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

import lowland.device

LENGTH, PROGRAMS = 64, 100_000


@triton.jit
def add(steps, totals):
    at = tl.arange(0, 64)
    tl.atomic_add(totals + at, tl.load(steps + at))


@triton.jit
def add_to_second(steps, pair):
    at, totals = tl.arange(0, 64), pair[0]
    for trip in range(2):
        tl.atomic_add(totals + at, tl.load(steps + at), trip == 1)
        totals = pair[1]


@triton.jit
def add_at(steps, address):
    add(steps, tl.load(address).to(tl.pointer_type(tl.int32)))


def mapped():
    return mmap.mmap(-1, 4 * LENGTH)


def zeros(device="cpu"):
    return torch.zeros(LENGTH, dtype=torch.int32, device=device)


SHARED = {
    "share_memory_": lambda: zeros().share_memory_(),
    "frombuffer": lambda: torch.frombuffer(mapped(), dtype=torch.int32),
    "numpy": lambda: np.frombuffer(mapped(), np.int32)[:],
}
FORMS = {
    "argument": lambda totals: (add, totals),
    "variable": lambda totals: (add_to_second, (zeros(), totals)),
    "address": lambda totals: (add_at, torch.tensor([torch.as_tensor(totals).data_ptr()])),
}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    "memory, form", [(each, "argument") for each in SHARED] + [("numpy", "variable"), ("numpy", "address")]
)
def test_two_processes_add_to_one_tile(memory, form):
    totals, steps = SHARED[memory](), zeros() + 1
    kernel, argument = FORMS[form](totals)
    kernel[(0,)](steps, argument)
    forks = multiprocessing.get_context("fork")
    both_ready = forks.Barrier(2, timeout=60)

    def work():
        both_ready.wait()
        kernel[(PROGRAMS,)](steps, argument)

    other = forks.Process(target=work)
    other.start()
    work()
    other.join()
    assert totals.tolist() == [2 * PROGRAMS] * LENGTH


def is_native(kernel):
    return "__atomic_fetch_add" in kernel.source


@pytest.mark.parametrize("make", [zeros, lambda: np.zeros(2 * LENGTH, np.int32)[LENGTH:]])
def test_only_the_memory_that_is_updated_counts(make):
    assert not is_native(add[(1,)](SHARED["numpy"](), make()))
    assert is_native(add[(1,)](make(), SHARED["numpy"]()))
    assert is_native(add_to_second[(1,)](make(), (make(), SHARED["numpy"]())))


def test_an_npu_tensor_counts_as_shared_once_it_is_sent():
    totals = zeros("npu")
    if lowland.device.backend() != "cpu":
        pytest.skip("only the CPU's atomics take locks")
    assert not is_native(add[(1,)](totals + 1, totals))
    reduction.ForkingPickler.dumps(totals)
    assert is_native(add[(1,)](totals + 1, totals))
    assert totals.tolist() == [3] * LENGTH
