"""What needs a back end in C++: groups made by hand, PyTorch's operators, compiled collectives and graphs."""

from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch_npu
from torch.distributed import _functional_collectives as functional


def join_by_hand(rank, size):
    from torch.distributed.distributed_c10d import is_hccl_available
    from torch_npu._C._distributed_c10d import ProcessGroupHCCL

    assert is_hccl_available() and dist.is_hccl_available() and not dist.is_initialized()
    store, options = dist.FileStore("by hand", size), ProcessGroupHCCL.Options()
    options._timeout = timedelta(seconds=60)
    group = dist.ProcessGroup(store, rank, size)
    group._set_default_backend(dist.ProcessGroup.BackendType.CUSTOM)
    group._register_backend(
        torch.device("npu"), dist.ProcessGroup.BackendType.CUSTOM, ProcessGroupHCCL(store, rank, size, options)
    )
    backend = group._get_backend(torch.device("npu"))
    backend._set_sequence_number_for_group()
    assert isinstance(backend, ProcessGroupHCCL) and backend.name() == "hccl" and backend.get_hccl_comm_name(rank)

    values = torch.full((3,), rank + 1.0).npu()
    dist.all_reduce(values, group=group)
    torch.ops.c10d._allgather_base_(whole := values.new_empty(6), values, group.boxed())
    torch.npu.synchronize()
    (group.send if rank else group.recv)([message := values + rank], 1 - rank, 5).wait()
    assert (whole.tolist(), message.tolist()) == ([3] * 6, [4] * 3)
    group.shutdown()
    with pytest.raises(dist.DistBackendError, match="destroyed"):
        dist.all_reduce(values, group=group)


def test_a_group_made_by_hand(ranks):
    ranks(join_by_hand, 2, join=False)


def layer(x):
    group = dist.group.WORLD
    whole = functional.all_gather_tensor(x.sin(), 0, group)
    dist.all_reduce(summed := whole * 2)
    return functional.reduce_scatter_tensor(summed + functional.all_reduce(whole, "max", group), "sum", 0, group) + x


def compile_collectives(rank, size):
    torch.manual_seed(rank)
    for backend in ("aot_eager", "npugraph_ex"):
        compiled = torch.compile(layer, backend=backend, fullgraph=True)
        for _ in range(3):
            x = torch.randn(2, 5).npu()
            torch.testing.assert_close(compiled(x), layer(x))
    model = torch.nn.Linear(5, 1).npu()
    parallel = torch.compile(torch.nn.parallel.DistributedDataParallel(model), backend="aot_eager")
    parallel(x).sum().backward()
    torch.testing.assert_close(model.weight.grad[0], functional.all_reduce(x.sum(0), "avg", dist.group.WORLD) + 0)


def test_compiled_collectives(ranks):
    ranks(compile_collectives, 2)


def replay_collectives(rank, size):
    def work():
        handle = dist.all_reduce(column := (x + 1)[:, 0], async_op=True)
        dist.all_to_all_single(swapped := torch.empty_like(x), x)
        dist.broadcast(swapped[1], 1)
        handle.wait()
        return layer(x), column, swapped

    torch.manual_seed(rank)
    x, graph = torch.zeros(size, 4).npu(), torch.npu.NPUGraph()
    if rank == 0:  # alone, so a call that ran would hang
        for call, message in [(dist.barrier, "barrier"), (lambda: dist.send(x, 1), "send or a receive")]:
            with pytest.raises(RuntimeError, match=f"{message} cannot be captured"), torch.npu.graph(graph):
                call()
        with torch.npu.graph(graph):
            results = work()
    for _ in range(3):
        x.copy_(torch.randn(size, 4))
        expected = work()
        graph.replay() if rank == 0 else (results := work())
        torch.testing.assert_close(results, expected)


@pytest.mark.parametrize("hosts", [2, (0, 1)], ids=str)
def test_a_graph_holds_collectives(ranks, hosts):
    ranks(replay_collectives, hosts)


def expert_parallel_layer(rank, size, version):
    """Expert e multiplies by e + 1."""
    dispatch, combine = (getattr(torch_npu, f"npu_moe_distribute_{each}{version}") for each in ("dispatch", "combine"))
    name = dist.group.WORLD._get_backend(torch.device("npu")).get_hccl_comm_name(rank)
    for seed, (own, choices, is_uneven) in enumerate([(1, 2, False), (4, 3, False), (2, 1, True), (3, 4, True)]):
        torch.manual_seed(seed)
        counts = [each * 2 if is_uneven else 5 for each in range(size)]
        xs, shares = [torch.randn(n, 8) for n in counts], [torch.rand(n, choices) for n in counts]
        ids = [torch.rand(n, own * size).argsort(1)[:, :choices].int() for n in counts]
        masks = [torch.rand(n, choices)[:, 0 if seed % 2 else slice(None)] < 0.8 for n in counts]
        active = [mask.view(len(mask), 1 if seed % 2 else choices).expand(-1, choices) for mask in masks]
        group = name, size, rank, own * size
        options = {"x_active_mask": masks[rank].npu(), "global_bs": size * max(counts) * is_uneven}
        rows, _, places, tallies, ends, *_ = dispatch(xs[rank].npu(), ids[rank].npu(), *group, **options)

        wanted = [xs[r][((ids[r] == rank * own + e) & active[r]).any(1)] for e in range(own) for r in range(size)]
        lengths = torch.tensor([len(each) for each in wanted])
        assert ends.tolist() == lengths.cumsum(0).tolist() and tallies.tolist() == lengths.view(own, -1).sum(1).tolist()
        assert rows[: lengths.sum()].cpu().equal(torch.cat(wanted))
        codes, scales, *_ = dispatch(xs[rank].npu(), ids[rank].npu(), *group, quant_mode=2, **options)
        assert codes.dtype is torch.int8 and (codes * scales[:, None] - rows).abs().max() < 0.02

        rows[lengths.sum() :] = torch.nan
        rows[: lengths.sum()] *= (torch.arange(own) + rank * own + 1).repeat_interleave(tallies.cpu())[:, None].npu()
        result = combine(
            rows, ids[rank].npu(), places, ends, shares[rank].npu(), *group, shared_expert_x=xs[rank].npu(), **options
        )
        gains = ((ids[rank] + 1) * shares[rank] * active[rank]).sum(1, keepdim=True)
        torch.testing.assert_close(result.cpu(), xs[rank] * (gains + 1))
    with pytest.raises(ValueError, match="expert_ids holds 99"):
        dispatch(torch.ones(1, 8).npu(), torch.tensor([[99 * (rank == 1)]]).npu(), *group)


@pytest.mark.parametrize("version", ["", "_v2"])
def test_tokens_go_to_their_experts_and_come_back(ranks, version):
    ranks(expert_parallel_layer, 3, version)
