"""torch.distributed's calls on one host and on several, against the same computation in one process."""

import functools
import random
import threading
import time
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch_npu

Op = dist.ReduceOp
INTEGERS = [torch.int8, torch.int16, torch.int32, torch.int64, torch.uint8, torch.uint16, torch.uint32, torch.uint64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
UFUNCS = {
    "SUM": np.add,
    "PRODUCT": np.multiply,
    "MIN": np.minimum,
    "MAX": np.maximum,
    "BAND": np.bitwise_and,
    "BOR": np.bitwise_or,
    "BXOR": np.bitwise_xor,
}


def backend_of_world():
    return dist.group.WORLD._get_backend(torch.device("npu"))


def draw(seed, shape, dtype=torch.float32):
    """Floats are small whole numbers, so that the order of a sum, which differs between hosts, does not matter."""
    generator = torch.Generator().manual_seed(seed)
    limit = 30 if dtype.is_floating_point or dtype.is_complex else 2 if dtype == torch.bool else 2**62
    return torch.randint(-limit, limit, shape, generator=generator).to(dtype)


def reduced(tensors, name):
    dtype = tensors[0].dtype
    arrays = [(tensor.double() if dtype.is_floating_point else tensor).numpy() for tensor in tensors]
    if name == "PREMUL_SUM":
        return torch.from_numpy(sum(array * (rank + 0.5) for rank, array in enumerate(arrays))).to(dtype)
    if name != "AVG":
        return torch.from_numpy(functools.reduce(UFUNCS[name], arrays)).to(dtype)
    if dtype.is_floating_point:
        return (torch.from_numpy(sum(arrays)).to(torch.promote_types(dtype, torch.float32)) / len(arrays)).to(dtype)
    total = sum(array.astype(object) for array in arrays)
    return torch.from_numpy((np.sign(total) * (abs(total) // len(arrays))).astype(arrays[0].dtype))


def same(actual, expected):
    assert actual.dtype == expected.dtype and actual.shape == expected.shape
    assert (
        actual.cpu().contiguous().flatten().view(torch.uint8).equal(expected.contiguous().flatten().view(torch.uint8))
    ), (actual, expected)


def every_reduction(rank, size):
    cases = [(dtype, name) for dtype in INTEGERS for name in [*UFUNCS, "AVG"]]
    cases += [(dtype, name) for dtype in FLOATS for name in ["SUM", "PRODUCT", "MIN", "MAX", "AVG", "PREMUL_SUM"]]
    cases += [(torch.bool, name) for name in UFUNCS]
    for index, (dtype, name) in enumerate(cases):
        inputs = [draw(100 * index + each, [size, 37], dtype) for each in range(size)]
        expected, root = reduced(inputs, name), index % size
        op = torch_npu.distributed._make_hccl_premul_sum(rank + 0.5) if name == "PREMUL_SUM" else getattr(Op, name)
        everywhere, at_root, part = inputs[rank].npu(), inputs[rank].clone(), torch.empty(37, dtype=dtype).npu()
        dist.reduce_scatter(part, list(everywhere), op)
        dist.all_reduce(everywhere, op)
        dist.reduce(at_root, root, op)
        for actual, wanted in [
            (everywhere, expected),
            (part, expected[rank]),
            (at_root, expected if rank == root else inputs[rank]),
        ]:
            assert actual.dtype == dtype and actual.cpu().tolist() == wanted.tolist(), (dtype, name)


def test_every_dtype_and_operation(ranks, hosts):
    ranks(every_reduction, hosts)


def scrambled(tensor, chooser, place):
    """The same values, in one of several layouts."""
    rows, columns = tensor.shape
    make = functools.partial(torch.zeros, dtype=tensor.dtype, device=place)
    layouts = [
        lambda: make(rows, columns),
        lambda: make(columns, rows).t(),
        lambda: make(rows + 1, 2 * columns)[1:, ::2],
    ]
    return chooser.choice(layouts)().copy_(tensor)


def random_call(rank, size, seed):
    shared, private = random.Random(seed), random.Random(seed * 100 + rank)
    dtype = shared.choice([torch.float32, torch.bfloat16, torch.int64, torch.complex64])
    columns, root = shared.choice([0, 1, 5, 1000, 70001]), shared.randrange(size)
    rows = [[shared.randrange(4) for _ in range(size)] for _ in range(size)]
    place, async_op = shared.choice(["npu", "cpu"]), private.random() < 0.5

    def piece(sender, receiver=0, count=2):
        return draw(seed * 1000 + sender * 10 + receiver, [count, columns], dtype)

    def put(tensor):
        return scrambled(tensor, private, place)

    def run(function, *arguments):
        work = function(*arguments, async_op=async_op)
        assert work.wait() if async_op else work is None

    everyone, kind = range(size), seed % 11
    if kind == 0:
        run(dist.all_reduce, output := put(piece(rank)))
        return [output], [sum(piece(each) for each in everyone)]
    if kind == 1:
        run(dist.broadcast, output := put(piece(rank)), root)
        return [output], [piece(root)]
    if kind in (2, 3):
        expected = [piece(each, count=rows[0][each]) for each in everyone]
        outputs = [put(torch.zeros_like(each)) for each in expected]
        if kind == 2:
            run(dist.all_gather, outputs, put(expected[rank]))
        else:
            run(dist.gather, put(expected[rank]), outputs if rank == root else None, root)
        return (outputs, expected) if kind == 2 or rank == root else ([], [])
    if kind == 4:
        sources = [piece(root, each, rows[0][each]) for each in everyone]
        run(
            dist.scatter,
            output := put(torch.zeros_like(sources[rank])),
            [put(each) for each in sources] if rank == root else None,
            root,
        )
        return [output], [sources[rank]]
    if kind in (5, 6):
        sources = [piece(rank, each, rows[rank][each]) for each in everyone]
        expected = [piece(each, rank, rows[each][rank]) for each in everyone]
        if kind == 5:
            run(
                dist.all_to_all,
                outputs := [put(torch.zeros_like(each)) for each in expected],
                [put(each) for each in sources],
            )
            return outputs, expected
        output = put(torch.zeros_like(torch.cat(expected)))
        run(dist.all_to_all_single, output, put(torch.cat(sources)), [len(each) for each in expected], rows[rank])
        return [output], [torch.cat(expected)]
    counts = rows[0] if kind in (8, 10) else [2] * size
    splits = [counts] if kind in (8, 10) else []
    if kind in (7, 8):
        expected = torch.cat([piece(each, count=counts[each]) for each in everyone])
        function = torch_npu.distributed.all_gather_into_tensor_uneven if splits else dist.all_gather_into_tensor
        run(function, output := put(torch.zeros_like(expected)), put(piece(rank, count=counts[rank])), *splits)
        return [output], [expected]
    expected = sum(piece(each, rank, counts[rank]) for each in everyone)
    function = torch_npu.distributed.reduce_scatter_tensor_uneven if splits else dist.reduce_scatter_tensor
    run(
        function,
        output := put(torch.zeros_like(expected)),
        put(torch.cat([piece(rank, each, counts[each]) for each in everyone])),
        *splits,
    )
    return [output], [expected]


def random_calls(rank, size):
    for seed in range(66):
        for actual, expected in zip(*random_call(rank, size, seed), strict=True):
            assert actual.shape == expected.shape and actual.cpu().equal(expected), f"seed {seed}"


def test_random_calls_in_random_layouts(ranks, hosts):
    ranks(random_calls, hosts)


def sum_reals(rank, size):
    inputs = [torch.randn(1_100_003, generator=torch.Generator().manual_seed(each)) for each in range(size)]
    inputs[0][0] = torch.nan
    results = []
    for dtype in (torch.float32, torch.bfloat16, torch.float32):
        results.append(inputs[rank].to(dtype).npu())
        dist.all_reduce(results[-1])
        in_rank_order = functools.reduce(torch.add, [each.to(dtype).float() for each in inputs]).to(dtype)
        exact = {"rtol": 0, "atol": 0} if backend_of_world()._communicator.host_group else {}
        torch.testing.assert_close(results[-1].cpu(), in_rank_order, equal_nan=True, **exact)
    same(results[0], results[2].cpu())
    return [result.cpu().view(torch.uint8).numpy().tobytes() for result in results]


def test_halves_accumulate_in_float32_and_all_ranks_get_the_same_bits(ranks, hosts):
    first, *others = ranks(sum_reals, hosts)
    assert all(other == first for other in others)


def unusual_tensors(rank, size):
    for dtype in (torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e8m0fnu, torch.uint16, torch.bool):
        values = torch.tensor([1, 0, rank == 0], dtype=torch.uint8).repeat(2).view(dtype).npu()
        dist.broadcast(values, 0)
        assert values.cpu().view(torch.uint8).tolist() == [1, 0, 1] * 2
    parameter, scalar = torch.nn.Parameter(torch.ones(3, 2).npu().t()), torch.tensor(2.0).npu()
    negated = torch.tensor([1j]).conj().imag
    for tensor in (parameter, scalar, negated):
        dist.all_reduce(tensor)
    assert (parameter.sum().item(), scalar.item(), negated.item()) == (6 * size, 2 * size, -size)
    dist.reduce(conjugated := torch.tensor([1 + 2j]).npu().conj(), 0)
    assert conjugated.item() == (1 - 2j) * (1 if rank else size)
    with torch.inference_mode():
        column = torch.ones(4, 4)[:, 0]
        work = dist.all_reduce(column, async_op=True)
    work.get_future().wait()
    assert column.tolist() == [size] * 4

    whole = torch.full((size, 100000), float(rank)).npu()
    dist.all_gather_into_tensor(whole, whole[rank : rank + 1])
    assert whole[:, -1].tolist() == list(range(size))
    dist.reduce_scatter_tensor(whole[rank : rank + 1], whole)
    assert whole[rank].unique().tolist() == [rank * size]
    shifted = torch.arange(100000 * size + 7) + 10**7 * rank
    dist.all_to_all_single(shifted[7:], shifted[:-7])
    same(shifted[7:], torch.cat([torch.arange(100000) + 100000 * rank + 10**7 * each for each in range(size)]))
    counted, start = torch.arange(100000 * size), 50000 * (size > 1)
    own, whole = counted.chunk(size)[rank], torch.zeros_like(counted)
    astride = whole[start : start + 100000]
    for gather in (dist.all_gather_into_tensor, lambda _, part: dist.all_gather(list(whole.chunk(size)), part)):
        gather(whole, astride.copy_(own))
        same(whole, counted)
    dist.reduce_scatter_tensor(astride, whole)
    same(astride, size * own)
    whole.copy_(counted)
    dist.scatter(astride, list(whole.chunk(size)) if rank == 0 else None, 0)
    same(astride, own)
    pair = torch.empty(2).npu()
    dist.reduce_scatter(pair, [torch.arange(2.0 * size).npu()])
    assert pair.tolist() == [2 * rank * size, (2 * rank + 1) * size]


def test_unusual_and_overlapping_tensors(ranks, hosts):
    ranks(unusual_tensors, hosts)


def objects_and_subgroups(rank, size):
    gathered, at_root, mine, announced = [None] * size, [None] * size, [None], [{"from": rank}]
    dist.all_gather_object(gathered, "x" * rank)
    dist.gather_object(rank, at_root if rank == 0 else None)
    dist.scatter_object_list(mine, [[each] for each in range(size)] if rank == 0 else None)
    dist.broadcast_object_list(announced, size - 1, device=torch.device("npu"))
    assert gathered == ["x" * each for each in range(size)] and mine == [[rank]] and announced == [{"from": size - 1}]
    assert rank or at_root == list(range(size))

    options = torch_npu._C._distributed_c10d.ProcessGroupHCCL.Options()
    options.hccl_config = {"hccl_buffer_size": 300}
    members = list(range(0, size, 2))
    evens = dist.new_group(members, pg_options=options)
    if rank in members:
        total = torch.tensor([rank]).npu()
        dist.all_reduce(total, group=evens)
        dist.broadcast(total, members[-1], group=evens)
        assert total.item() == sum(members) and dist.get_backend(evens) == "hccl"
        assert evens._get_backend(torch.device("npu")).options.hccl_config == {"hccl_buffer_size": 300}
        dist.destroy_process_group(evens)

    tensors = [torch.ones(2).npu(), torch.ones(3).npu()]
    with dist._coalescing_manager(device=torch.device("npu"), async_ops=True) as batch:
        for tensor in tensors:
            dist.all_reduce(tensor)
    batch.wait()
    dist.group.WORLD.allreduce(tensors[0], op=Op.PRODUCT).wait()
    assert torch.cat(tensors).tolist() == [size**size] * 2 + [size] * 3


def test_objects_subgroups_and_coalescing(ranks, hosts):
    ranks(objects_and_subgroups, hosts)


def messages(rank, size):
    after, before = (rank + 1) % size, (rank - 1) % size
    received = torch.empty(2, 300001).npu()[0:1].t()
    ring = [dist.P2POp(dist.isend, draw(rank, [300001, 1]).npu(), after), dist.P2POp(dist.irecv, received, before)]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    same(received, draw(before, [300001, 1]))
    if size == 1:
        return
    for tag in range(3):  # the handles and the tensors are dropped
        dist.isend(draw(tag, [3, 100000]).npu().t(), after, tag=tag)
    for tag in (2, 0, 1):
        strided = torch.empty(3, 100000).npu().t()
        assert dist.recv(strided, before, tag=tag) == before
        same(strided, draw(tag, [3, 100000]).t())
    message, last = [rank], size - 1
    if rank in (0, last):
        dist.send_object_list(message, last) if rank == 0 else dist.recv_object_list(message, 0)
        assert message == [0]
    with pytest.raises(NotImplementedError, match="any source"):
        dist.recv(received)


def test_messages(ranks, hosts):
    ranks(messages, hosts)


def overlap(rank, size):
    other = dist.new_group()
    first, second, message = torch.ones(100000).npu(), torch.ones(5).npu(), torch.zeros(1)
    if rank == 0:
        work = dist.all_reduce(first, async_op=True)
        receipt = dist.irecv(message, 1)
        assert not work.is_completed() and not receipt.is_completed()
        with pytest.raises(RuntimeError, match="timed out"):
            work.wait(timedelta(milliseconds=20))
        arrival, doubled = receipt.get_future(), work.get_future().then(lambda done: done.value()[0] * 2)
        dist.all_reduce(second, group=other)  # the others come to the two groups in the opposite order
        assert doubled.wait()[0].item() == 2 * size and arrival.wait()[0].item() == 7
    else:
        dist.all_reduce(second, group=other)
        dist.all_reduce(first)
        if rank == 1:
            dist.send(message + 7, 0)

    counter = torch.zeros(1).npu()
    works = [dist.all_reduce(counter, Op.MAX if turn % 2 else Op.SUM, async_op=True) for turn in range(20)]
    dist.barrier()
    assert all(work.is_completed() for work in works)

    # A callback's own call comes before the program's next, however late the callback runs.
    def call_again(_):
        return dist.all_reduce(second, async_op=True).get_future().wait()

    time.sleep(0.05 * rank)
    chained = dist.all_reduce(counter, async_op=True).get_future().then(call_again)
    dist.all_reduce(first)
    assert chained.wait()[0][0].item() == size * size == first[0].item()


@pytest.mark.parametrize("hosts", [2, (0, 1, 1)], ids=str)
def test_asynchronous_calls_overlap_and_keep_their_order(ranks, hosts):
    ranks(overlap, hosts)


def rejoin(rank, size):
    store = dist.FileStore("kept", size)
    for backend in ("hccl", "cpu:gloo,npu:hccl", "hccl"):
        dist.init_process_group(backend, store=store, rank=rank, world_size=size)
        values = [torch.ones(1).npu(), torch.ones(1)]
        for work in [dist.all_reduce(value, async_op=True) for value in values]:
            work.wait()
        assert [value.item() for value in values] == [size, size]
        dist.destroy_process_group()
    assert "lowland-group" not in Path("/proc/self/maps").read_text()
    time.sleep(0.1)  # a thread that has been waited for may have yet to end
    assert not [task for task in Path("/proc/self/task").iterdir() if "lowland-hccl" in (task / "comm").read_text()]
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("lowland")]


def test_groups_come_and_go_on_one_store_and_leave_nothing(ranks):
    ranks(rejoin, 2, join=False)


def count_heads(rank, size):
    heads = torch.zeros(size)
    heads[rank] = rank
    dist.all_reduce(heads)
    return heads.tolist()


def test_many_more_ranks_than_cores(ranks):
    assert ranks(count_heads, 16) == [list(range(16))] * 16


def gather_into_one_tensor(rank, size):
    whole = torch.zeros(3 * size, 2).npu()[:, 0] if rank == size - 1 else None
    dist.gather_single(torch.arange(3.0).npu() + 3 * rank, whole, size - 1)
    assert whole is None or whole.tolist() == list(range(3 * size))


@pytest.mark.skipif(not hasattr(dist, "gather_single"), reason="it came with PyTorch 2.14")
def test_gather_into_one_tensor(ranks, hosts):
    ranks(gather_into_one_tensor, hosts)
