"""No call touches a tensor that lacks its memory, and no tracer leaves a call out of its graph."""

import time
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch_npu
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.two_tensor import TwoTensor

from lowland.device import backend


def calls(good, pair, **how):
    """Each takes a bad tensor of 4 elements, and one of 8."""
    uneven = torch_npu.distributed
    return [
        lambda x, xs: dist.all_reduce(x, dist.ReduceOp.AVG, **how),
        lambda x, xs: dist.group.WORLD.allreduce_coalesced([good, x]),
        lambda x, xs: dist.reduce(x, 0, **how),
        lambda x, xs: dist.broadcast(x, 0, **how),
        lambda x, xs: dist.broadcast(x, 1, **how),
        lambda x, xs: dist.all_gather([good, x], good, **how),
        lambda x, xs: dist.all_gather([good, good], x, **how),
        lambda x, xs: dist.all_gather_into_tensor(xs, good, **how),
        lambda x, xs: dist.all_gather_into_tensor(pair, x, **how),
        lambda x, xs: uneven.all_gather_into_tensor_uneven(xs, good, [4, 4], **how),
        lambda x, xs: dist.reduce_scatter(x, [good, good], **how),
        lambda x, xs: dist.reduce_scatter(good, [good, x], **how),
        lambda x, xs: dist.reduce_scatter_tensor(x, pair, **how),
        lambda x, xs: dist.reduce_scatter_tensor(good, xs, **how),
        lambda x, xs: uneven.reduce_scatter_tensor_uneven(good, xs, [4, 4], **how),
        lambda x, xs: dist.all_to_all([good, x], [good, good], **how),
        lambda x, xs: dist.all_to_all([good, good], [good, x], **how),
        lambda x, xs: dist.all_to_all_single(xs, pair, **how),
        lambda x, xs: dist.all_to_all_single(pair, xs, **how),
        lambda x, xs: dist.gather(good, [good, x], 0, **how),
        lambda x, xs: dist.gather(x, None, 1, **how),
        lambda x, xs: dist.scatter(good, [good, x], 0, **how),
        lambda x, xs: dist.scatter(x, None, 1, **how),
        lambda x, xs: dist.isend(x, 1),
        lambda x, xs: dist.irecv(x, 1),
        lambda x, xs: dist.batch_isend_irecv([dist.P2POp(dist.irecv, x, 1)]),
    ]


def resized(view, byte_count):
    view.untyped_storage().resize_(byte_count)
    return view


def pass_tensors_without_memory(rank, size, place):
    def ones(count):
        return torch.ones(count, device=place)

    kinds = [
        (lambda count: resized(ones(count), 0), "has been freed"),
        (lambda count: resized(ones(64 + count)[64:], 0), "has been freed"),
        (lambda count: resized(ones(2 * count)[::2], 0), "has been freed"),
        (lambda count: resized(ones(count + 1)[1:], 4 * count), "has been cut to"),
        (lambda count: resized(torch.nn.Parameter(ones(count)), 0), "has been freed"),
    ]
    for async_op in (False, True) * (rank == 0):  # alone, so a call that reached the group would hang
        for make, message in kinds:
            for call in calls(ones(4), ones(8), async_op=async_op):
                with pytest.raises(ValueError, match=message):
                    call(make(4), make(8))
    own = dist.group.WORLD._get_backend(torch.device(place))
    for stand_in in (FakeTensorMode().from_tensor(ones(4)), TwoTensor(ones(4), ones(4))):
        with pytest.raises(ValueError, match=f"not a {type(stand_in).__name__}"):
            own.allreduce([stand_in])
    if rank == 0 and hasattr(torch.jit, "trace"):  # until PyTorch 2.16
        for call in calls(ones(4), ones(8)):
            with pytest.raises(RuntimeError):
                torch.jit.trace(call, (ones(4), ones(8)))
    traced = make_fx(lambda x: dist.all_reduce(x) or x + 1, tracing_mode="fake")(ones(4))
    assert "c10d.allreduce_" in traced.code
    dist.all_reduce(total := ones(4))
    assert total.tolist() == [2] * 4


@pytest.mark.parametrize("place", ["npu", "cpu"])
def test_a_tensor_without_memory_or_a_tracer_is_refused(ranks, place):
    ranks(pass_tensors_without_memory, 2, place)


def free_in_flight(rank, size):
    """Rank 0 frees its tensors while one call has begun, one is queued and a message waits."""
    count = 1 << 24  # so that the memory goes back to the system
    begun, queued, message = (torch.ones(count, device="npu") for _ in range(3))
    if rank == 1:
        while not Path("freed").exists():
            time.sleep(0.005)
    works = [dist.all_reduce(each, async_op=True) for each in (begun, queued)]
    works.append(dist.irecv(message.zero_(), 0) if rank else dist.isend(message, 1))
    if rank == 0:
        time.sleep(0.1)
        for each in (begun, queued, message):
            resized(each, 0)
        Path("freed").touch()
    for work in works:
        work.wait()
    if rank == 1:
        assert [(each.min().item(), each.max().item()) for each in (begun, queued, message)] == [(2, 2), (2, 2), (1, 1)]


@pytest.mark.skipif(backend() != "cpu", reason="a call on a GPU raises instead")
def test_a_call_in_flight_keeps_the_memory_that_it_was_given(ranks):
    ranks(free_in_flight, 2)
