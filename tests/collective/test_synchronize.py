"""Waiting for the device is also waiting for the collectives that it was given."""

import time
from pathlib import Path

import pytest
import torch
import torch.distributed as dist


def late(rank):
    dist.barrier()
    time.sleep(0.05 * rank)


def wait_for_device(rank, size):
    other = dist.new_group()
    for wait in WAITS:
        first, second, column = torch.ones(3).npu(), torch.ones(3).npu(), torch.ones(3, 2).npu()[:, 0]
        late(rank)
        dist.all_reduce(first, async_op=True)
        dist.all_reduce(column, async_op=True)
        future = dist.all_reduce(second, group=other, async_op=True).get_future()
        future.then(lambda done: time.sleep(0.02) or done.value()[0].mul_(10))
        wait()
        assert (first[0].item(), column[0].item(), second[0].item()) == (size, size, 10 * size)

    inbox = torch.zeros(3, 2).npu()[:, 0]
    late(rank)
    dist.irecv(inbox, (rank + 1) % size)
    dist.isend(torch.full((3,), 7.0).npu(), (rank - 1) % size)
    torch.npu.synchronize()
    assert inbox.tolist() == [7] * 3


WAITS = [lambda: torch.npu.synchronize(), torch.accelerator.synchronize]


@pytest.mark.parametrize("hosts", [2, (0, 1)], ids=str)
def test_a_wait_for_the_device_covers_calls_callbacks_and_messages(ranks, hosts):
    ranks(wait_for_device, hosts)


def fail_unheard(rank, size):
    values = torch.ones(1 + rank).npu()
    dist.all_reduce(values, async_op=True)
    with pytest.raises(dist.DistBackendError, match="ranks disagree"):
        torch.npu.synchronize()
    torch.npu.synchronize()
    with pytest.raises(dist.DistBackendError, match="ranks disagree"):
        dist.all_reduce(values, async_op=True).wait()
    torch.npu.synchronize()


def test_a_failure_that_nobody_waited_for_is_raised_once(ranks):
    ranks(fail_unheard, 2)


def wait_inside_callbacks(rank, size):
    groups, values = [dist.new_group(), dist.new_group()], torch.ones(4, 1).npu()
    while rank and not Path("posted").exists():
        time.sleep(0.005)
    works = [dist.all_reduce(row, group=groups[at % 2], async_op=True) for at, row in enumerate(values)]
    futures = [work.get_future().then(lambda _: torch.npu.synchronize() or values.sum().item()) for work in works[:2]]
    Path("posted").touch()
    assert torch.futures.wait_all(futures) == [4 * size] * 2


@pytest.mark.parametrize("hosts", [2, (0, 1)], ids=str)
def test_callbacks_of_two_groups_may_both_wait_for_the_device(ranks, hosts):
    """PowerSGD's hook does so."""
    ranks(wait_inside_callbacks, hosts)
