"""Accesses outside a storage, outside a view, and through integers."""

import ctypes
import gc
import itertools
import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from lowland.check.launches import checking
from lowland.check.watch import Settings


@triton.jit
def pick(x, offsets, out, N: tl.constexpr):
    i = tl.arange(0, N)
    tl.store(out + i, tl.load(x + tl.load(offsets + i), other=-1.0, mask=i < N))


@triton.jit
def through_table(table, out, start):
    source = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    i = tl.arange(0, 4)
    tl.store(out + tl.program_id(0) * 4 + i, tl.load(source + start + i))


def picked(x, *offsets):
    out = torch.zeros(4)
    pick[(1,)](x, torch.tensor((offsets * 4)[:4]), out, 4)
    return out.tolist()


@pytest.mark.parametrize("races", [False, True])
def test_a_finding_says_where_and_the_neighbour_is_spared(check, races):
    @triton.jit
    def fill(unused, rows, WIDTH: tl.constexpr):
        at = (tl.program_id(1) * 2 + tl.arange(0, 2)[:, None]) * WIDTH + tl.arange(0, WIDTH)[None, :]
        tl.store(rows + at, 1.0)

    findings = check(races=races)
    # Two storages that touch, as those of a pooled allocator do.
    block = bytearray(256)
    rows, neighbour = (torch.frombuffer(block, dtype=torch.float32, count=27, offset=at) for at in (0, 108))
    for _ in range(2):
        fill[(1, 4)](neighbour, rows, 5)
    (finding,) = findings()
    assert (finding.kind, finding.severity, finding.kernel) == ("out-of-bounds", "error", "fill")
    assert (finding.file, finding.source) == (__file__, "tl.store(rows + at, 1.0)")
    expected = {"argument": "rows", "offset": 27, "size": 27, "program": [0, 2, 0], "lane": [1, 2], "lane_count": 3}
    assert finding.details.items() >= expected.items()
    assert rows.eq(1).all() and not neighbour.any()


def test_stray_lanes_load_other_however_far_they_go(check):
    findings = check()
    assert picked(torch.arange(5.0), 4, -1, 2**40, -(2**61)) == [4, -1, -1, -1]
    assert [(each.details["offset"], each.details["lane_count"]) for each in findings()] == [(-1, 3)]


def test_an_empty_tensor_has_no_first_element(check):
    findings = check()
    assert picked(torch.zeros(0), 0) == [-1] * 4
    assert [each.details["size"] for each in findings()] == [0]


@pytest.mark.parametrize("library", ["torch", "numpy"])
def test_random_views(library):
    """Every offset is judged as listing the view's elements would judge it."""
    with checking(Settings()) as watch:
        for seed in range(25):
            draw = random.Random(seed)
            whole = torch.arange(120.0).reshape(4, 5, 6)
            whole = whole.numpy() if library == "numpy" else whole
            steps = [1, 1, 2, -1] if library == "numpy" else [1, 1, 2]
            view = whole[tuple(slice(draw.randrange(3), None, draw.choice(steps)) for _ in range(3))]
            view = view.swapaxes(draw.randrange(3), draw.randrange(3))
            members, first = set(view.flatten().tolist()), int(view[0, 0, 0])
            for element in range(-2, 123):
                watch.findings.clear()
                value, *_ = picked(view, element - first)
                kinds = [(each.kind, each.severity) for each in watch.findings.values()]
                if not 0 <= element < 120:
                    assert (value, kinds) == (-1, [("out-of-bounds", "error")]), seed
                else:
                    assert (value, kinds) == (element, [("outside-view", "warning")] * (element not in members)), seed


def test_arguments_of_other_libraries(check):
    whole = torch.arange(12.0)
    by_dlpack = type("Exported", (), {"__dlpack__": lambda self: whole[2:8:2].__dlpack__()})()
    findings = check()
    assert picked(by_dlpack, 0, 4, 1, 5) == [2, 6, 3, -1]
    assert [(each.kind, each.details["offset"]) for each in findings()] == [("out-of-bounds", 5), ("outside-view", 1)]

    findings = check()
    assert picked(SimpleNamespace(data_ptr=whole[2:].data_ptr, dtype=torch.float32), -2, 9, 10) == [0, 11, -1, 0]
    raw = (ctypes.c_float * 1)(7)
    assert picked(SimpleNamespace(data_ptr=lambda: ctypes.addressof(raw), dtype=torch.float32), 0) == [7] * 4
    assert [each.kind for each in findings()] == ["out-of-bounds", "unchecked"]


def test_an_element_must_fit_whole(check):
    @triton.jit
    def widely(x, out):
        tl.store(out, tl.load(x.to(tl.pointer_type(tl.int32)) + 1))

    findings = check()
    widely[(1,)](torch.ones(8, dtype=torch.int8), torch.zeros(1, dtype=torch.int32))
    assert not findings()
    widely[(1,)](torch.ones(7, dtype=torch.int8), torch.zeros(1, dtype=torch.int32))
    assert [each.kind for each in findings()] == ["out-of-bounds"]


def test_tuples_descriptors_and_loops_keep_their_names(check):
    @triton.jit
    def kernel(pair, window):
        first, second = pair
        for _ in range(3):
            first, second = second, first + 1
            tl.store(first, 1.0)
        window.store([0], tl.full((8,), 2.0, tl.float32))

    findings = check()
    window = TensorDescriptor(torch.zeros(6), [7], [1], [8])
    kernel[(1,)]((torch.zeros(1), torch.zeros(2)), window)
    assert [(each.details["argument"], each.details["offset"]) for each in findings()] == [
        ("pair[0]", 1),
        ("window", 6),
    ]


def test_atomics_are_checked_and_a_stray_lock_does_not_hang(check):
    @triton.jit
    def kernel(locks, counts):
        while tl.atomic_cas(locks + 2**20, 0, 1) == 1:
            pass
        tl.atomic_add(counts + tl.arange(0, 4), 1)

    findings = check()
    counts = torch.zeros(3, dtype=torch.int32)
    kernel[(5,)](torch.zeros(1, dtype=torch.int32), counts)
    assert [(each.details["access"], each.details["argument"]) for each in findings()] == [
        ("atomic", "locks"),
        ("atomic", "counts"),
    ]
    assert counts.tolist() == [5, 5, 5]


def test_pointers_from_integers_reach_whatever_is_alive(check):
    findings = check()
    on_npu, old, array = torch.full((4,), 1.0, device="npu"), torch.full((4,), 2.0), np.full(4, 3, np.float32)
    raw = (ctypes.c_float * 4)(4, 4, 4, 4)
    addresses = [on_npu.data_ptr(), old.data_ptr(), array.ctypes.data, ctypes.addressof(raw)]
    out = torch.zeros(16, device="npu")
    gc.freeze()
    try:
        through_table[(4,)](torch.tensor(addresses, device="npu"), out, 0)
    finally:
        gc.unfreeze()
    assert not findings() and out.tolist() == [value for value in (1, 2, 3, 4) for _ in range(4)]

    through_table[(1,)](torch.tensor(addresses, device="npu"), out, 2)
    (finding,) = findings()
    assert (finding.kind, finding.details["offset"], finding.details["size"]) == ("out-of-bounds", 4, 4)


def test_a_pointer_to_freed_memory(check):
    findings = check()
    freed, out = torch.ones(1 << 24, device="npu"), torch.ones(4, device="npu")
    table = torch.tensor([freed.data_ptr() + (1 << 25)], device="npu")
    through_table[(1,)](table, out, 0)
    assert not findings()
    del freed
    through_table[(1,)](table, out, 0)
    assert [each.kind for each in findings()] == ["wild-pointer"] and not out.any()


def test_each_lane_of_a_tile_of_addresses_has_its_own_allocation(check):
    @triton.jit
    def kernel(table, out):
        rows, columns = tl.arange(0, 3)[:, None], tl.arange(0, 4)[None, :]
        addresses = tl.load(table + rows)
        tl.store(out + rows * 4 + columns, tl.load(addresses.to(out.dtype) + columns, mask=addresses != 0))

    findings = check()
    long, short, out = torch.ones(4), torch.ones(3), torch.zeros(3, 4)
    kernel[(1,)](torch.tensor([long.data_ptr(), 0, short.data_ptr()]), out)
    assert [(each.details["lane"], each.details["size"]) for each in findings()] == [([2, 3], 3)]
    assert out.sum(1).tolist() == [4, 0, 3]


def test_checked_and_unchecked_kernels_are_kept_apart():
    def launch():
        return pick[(1,)](torch.ones(8)[:4], torch.tensor([0, 1, 2, 5]), torch.zeros(4), 4)

    kernels = [launch()]
    for races in (False, True):
        with checking(Settings(races=races)) as watch:
            kernels.append(launch())
        assert len(watch.findings) == 1
    assert launch() is kernels[0]
    assert all(first.hash != second.hash for first, second in itertools.combinations(kernels, 2))
    assert len({kernel.asm["ttir"] for kernel in kernels}) == 1


def test_findings_outlive_a_failed_assertion(check):
    @triton.jit(debug=True)
    def kernel(x):
        tl.device_assert(tl.load(x + 9) == 1, "not one")

    findings = check()
    with pytest.raises(RuntimeError, match="not one"):
        kernel[(1,)](torch.ones(9))
    assert [each.kind for each in findings()] == ["out-of-bounds"]
