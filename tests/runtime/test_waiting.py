"""Programs may wait for each other, as on a card, though there are fewer threads than programs."""

import pytest
import torch
import triton
import triton.language as tl


@triton.jit
def sum_from_the_end(flags, totals, VOLATILE: tl.constexpr):
    me = tl.program_id(0)
    while (tl.load(flags + me + 1, volatile=True) if VOLATILE else tl.atomic_cas(flags + me + 1, 1, 1)) != 1:
        pass
    tl.store(totals + me, tl.load(totals + me + 1) + me)
    tl.atomic_xchg(flags + me, 1)


@pytest.mark.parametrize("volatile", [False, True])
@pytest.mark.parametrize("programs", [2, 48])
def test_each_program_waits_for_the_next(programs, volatile):
    for _ in range(3):  # later launches are known to be short
        flags, totals = torch.zeros(2, programs + 1, dtype=torch.int32)
        flags[-1] = 1
        sum_from_the_end[(programs,)](flags, totals, volatile)
        assert totals.tolist() == [sum(range(first, programs)) for first in range(programs + 1)]
