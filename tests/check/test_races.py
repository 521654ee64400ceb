"""What is a race between programs, and what only looks like one."""

import pytest
import torch
import triton
import triton.language as tl


def pairs(findings):
    return [(each.details["access"], each.details["other"]["access"]) for each in findings()]


def integers(count):
    return torch.zeros(count, dtype=torch.int32)


def test_writers_race_only_if_their_values_differ(check):
    @triton.jit
    def kernel(shared, out, factor):
        i = tl.arange(0, 40)
        tl.store(shared + i, i + (i == 33) * tl.program_id(0) * factor)
        tl.store(out + tl.program_id(0) * 40 + i, tl.load(shared + i))

    findings = check()
    kernel[(500,)](integers(40), integers(500 * 40), 0)
    assert not findings()
    kernel[(500,)](integers(40), integers(500 * 40), 2)
    assert pairs(findings) == [("store", "store")]
    details = findings()[0].details
    assert (details["argument"], details["offset"], details["lane"]) == ("shared", 33, [33])
    assert details["program"] != details["other"]["program"]


@pytest.mark.parametrize("shift", [-1, 1])
def test_reading_what_another_writes_through_another_argument(check, shift):
    @triton.jit
    def copy(source, target):
        i = tl.program_id(0) * 8 + tl.arange(0, 8)
        values = tl.load(source + i)
        tl.store(target + i, values)

    findings = check()
    x = torch.arange(34.0)
    copy[(4,)](x[1:33], x[1:33])
    copy[(1,)](x[1 + shift : 33 + shift], x[1:33])
    assert not findings()
    copy[(4,)](x[1 + shift : 33 + shift], x[1:33])
    assert pairs(findings) == [("store", "load")]
    assert findings()[0].details["other"]["line"] == findings()[0].line - 1


def test_elements_of_different_sizes(check):
    @triton.jit
    def kernel(x, byte):
        if tl.program_id(0) == 0:
            tl.store(x + tl.arange(0, 2), -1)
        else:
            tl.store(x.to(tl.pointer_type(tl.int8)) + byte, 7)

    findings = check()
    kernel[(2,)](integers(3), 8)
    assert not findings()
    kernel[(2,)](integers(3), 7)
    assert pairs(findings) == [("store", "store")]


def test_zeroing_what_others_add_to(check):
    @triton.jit
    def kernel(total, tickets):
        if tl.program_id(0) == 0:
            tl.store(total, 0)
        tl.store(tickets + tl.program_id(0), tl.atomic_add(total, 1))

    findings = check()
    kernel[(4,)](integers(1), integers(4))
    assert pairs(findings) == [("store", "atomic")]


@pytest.mark.parametrize("unlocks_by_storing", [False, True])
def test_a_lock_orders_only_those_that_share_it(check, unlocks_by_storing):
    @triton.jit
    def kernel(locks, sums, lock_count, BY_STORING: tl.constexpr):
        lock = locks + tl.program_id(0) % lock_count
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
        i = tl.arange(0, 16)
        tl.store(sums + i, tl.load(sums + i) + i)
        tl.debug_barrier()
        if BY_STORING:
            tl.store(lock, 0)
        else:
            tl.atomic_xchg(lock, 0)

    findings = check()
    sums = integers(16)
    kernel[(300,)](integers(2), sums, 1, unlocks_by_storing)
    assert not findings() and sums.tolist() == [300 * i for i in range(16)]
    kernel[(300,)](integers(2), sums, 2, unlocks_by_storing)
    assert [each.details["argument"] for each in findings()] == ["sums"]


@pytest.mark.parametrize("counts_first", [False, True])
def test_the_last_program_may_read_what_was_stored_before_the_count(check, counts_first):
    @triton.jit
    def kernel(parts, count, total, COUNTS_FIRST: tl.constexpr):
        if COUNTS_FIRST:
            arrived = tl.atomic_add(count, 1)
        tl.store(parts + tl.program_id(0), tl.program_id(0))
        if not COUNTS_FIRST:
            arrived = tl.atomic_add(count, 1)
        if arrived == 63:
            tl.store(total, tl.sum(tl.load(parts + tl.arange(0, 64))))
            tl.store(count, 0)

    findings = check()
    kernel[(64,)](integers(64), integers(1), integers(1), counts_first)
    assert pairs(findings) == [("store", "load")] * counts_first


def test_waiting_on_a_flag(check):
    @triton.jit
    def kernel(flags, sums):
        own = tl.program_id(0)
        before = 0
        if own > 0:
            while tl.load(flags + own - 1, volatile=True) == 0:
                pass
            before = tl.load(sums + own - 1)
        tl.store(sums + own, before + own)
        tl.debug_barrier()
        tl.store(flags + own, 1)

    findings = check()
    sums = integers(2)
    kernel[(2,)](integers(2), sums)
    assert not findings() and sums.tolist() == [0, 1]


def test_no_races_leaves_them_out(check):
    @triton.jit
    def kernel(x):
        tl.store(x, tl.program_id(0))

    findings = check(races=False)
    kernel[(2,)](integers(1))
    assert not findings()
