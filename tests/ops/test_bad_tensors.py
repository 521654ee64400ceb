"""Tensors without their memory, and indices out of range: each is named, and nothing is written."""

import pytest
import torch
import torch_npu
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor

import lowland.device

from .samples import CALLS, Flat, floats, indices, sample

pytestmark = pytest.mark.usefixtures("lone_rank")


def freed(tensor):
    tensor.untyped_storage().resize_(0)
    return tensor


def freed_view(tensor):
    return freed(torch.stack([tensor] * 3)[2])


def cut_short(tensor):
    view = torch.stack([tensor] * 2, -1)[..., 1]
    view.untyped_storage().resize_(view.untyped_storage().nbytes() - 1)
    return view


def replacing_each(flat, change):
    """For each argument: its name, the tensors with that one changed, and a check that the others are as they were."""
    for at, name in enumerate(flat.names):
        tensors = [each.clone() for each in flat.tensors]
        tensors[at] = change(tensors[at])
        yield name, tensors
        assert_close(tensors[:at] + tensors[at + 1 :], flat.tensors[:at] + flat.tensors[at + 1 :])


@pytest.mark.parametrize("call", CALLS)
def test_a_freed_tensor_is_named(call):
    for spelling, change in [(torch_npu, freed), (torch.ops.npu, freed_view), (torch_npu, cut_short)]:
        flat = Flat(call, spelling)
        for name, tensors in replacing_each(flat, change):
            with pytest.raises(ValueError, match=f"{flat.name}: {name} has shape .* storage has been (freed|cut)"):
                flat(*tensors)


def test_a_freed_out_is_named():
    out = [freed_view(floats(2, 3, 8)), floats(1)]
    with pytest.raises(ValueError, match="out has shape .* freed"):
        torch_npu.npu_fused_infer_attention_score.out(**sample("npu_fused_infer_attention_score"), out=out)


@pytest.mark.parametrize("call", CALLS)
def test_a_fake_tensor_gives_an_error_or_fake_results(call):
    flat, mode = Flat(call), FakeTensorMode()

    def fake_view(tensor):
        return mode.from_tensor(torch.stack([tensor] * 3))[2]

    for tensors in [list(map(fake_view, flat.tensors)), *(each for _, each in replacing_each(flat, fake_view))]:
        try:
            results = flat(*tensors)
        except (RuntimeError, AssertionError):  # the second is PyTorch's, for a mixture of real and fake
            continue
        assert all(isinstance(each, FakeTensor) for each in results)


@pytest.mark.parametrize("call", CALLS)
def test_a_wrapper_gives_an_error_or_the_right_results(call):
    flat = Flat(call)
    try:
        results = flat(*[TwoTensor(each.clone(), each.clone()) for each in flat.tensors])
    except (RuntimeError, TypeError, ValueError):
        return
    for found, expected in zip(results, flat(*flat.tensors), strict=True):
        assert_close(getattr(found, "a", found).float(), expected.float())


# Integers that are values, are only sorted, or are not read.
FREE = {
    "npu_moe_distribute_combine": ["expand_idx", "ep_send_counts"],
    "npu_moe_distribute_combine_v2": ["assist_info_for_combine", "ep_send_counts"],
    "npu_dequant_swiglu_quant": ["x", "bias"],
    "npu_moe_token_permute": ["indices"],
    "npu_moe_token_permute_grad": ["indices"],
    "npu_one_hot": ["self"],
}
# Any negative slot means "none", and the third operator is not told how many experts there are.
ONE_SIDED = {("_npu_reshape_and_cache", "slot_indices", -1000), ("npu_scatter_pa_kv_cache", "slot_mapping", -1000)}
ONE_SIDED |= {("npu_scatter_pa_cache", "slot_mapping", -1000), ("npu_mla_prolog_v3", "cache_index", -1000)}
ONE_SIDED |= {("npu_moe_init_routing", "expert_idx", 1000)}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("wild", [-1000, 1000])
def test_a_wild_index_or_count_is_refused(call, wild):
    flat = Flat(call)
    for at, name in enumerate(flat.names):
        if flat.tensors[at].dtype != torch.int32 or name in FREE.get(call, ()) or (call, name, wild) in ONE_SIDED:
            continue
        tensors = [each.clone() for each in flat.tensors]
        tensors[at].view(-1)[-2 if name.startswith("block_table") else -1] = wild
        before = [each.clone() for each in tensors]
        with pytest.raises(ValueError, match=f"{flat.name}: .*({name}|the groups)"):
            flat(*tensors)
        assert_close(tensors, before)


@pytest.mark.parametrize(
    "name, argument, edge, beyond",
    [
        ("npu_scatter_pa_kv_cache", "slot_mapping", [7, -1, 0], [8, -1, 0]),
        ("_npu_paged_attention", "block_table", [[0, 3], [2, 1]], [[0, 4], [2, 1]]),
        ("npu_gather_pa_kv_cache", "block_tables", [[-1, 3], [0, 99]], [[0, 3], [-1, 1]]),
        ("npu_gather_pa_kv_cache", "seq_lens", [2, 1], [2, 2]),
        ("npu_gather_pa_kv_cache", "seq_offset", [3, 3], [4, 0]),
        ("npu_moe_init_routing_v2", "expert_idx", [[0, 2], [1, -1], [2, 1]], [[0, 3], [1, 0], [2, 1]]),
        ("npu_moe_token_unpermute", "sorted_indices", [3, -1, 1, 2], [4, 0, 1, 2]),
        ("npu_moe_compute_expert_tokens", "sorted_expert_for_source_row", [0, 3, 4], [0, 3, 2]),
        ("npu_clipped_swiglu", "group_index", [1, 2], [2, 2]),
        ("npu_dequant_swiglu_quant", "group_index", [1, 2], [2, 2]),
        ("npu_dynamic_quant", "group_index", [3, 3], [3, 4]),
        ("npu_convert_weight_to_int4pack", "weight", [[-8, 7] * 4], [[-8, 8] * 4]),
    ],
)
def test_the_edge_of_a_range(name, argument, edge, beyond):
    getattr(torch_npu, name)(**sample(name) | {argument: indices(*edge)})
    with pytest.raises(ValueError, match=argument):
        getattr(torch_npu, name)(**sample(name) | {argument: indices(*beyond)})


def test_entries_of_a_block_table_that_no_query_reads_may_hold_anything():
    def attend(*table):
        lengths = {"actual_seq_lengths": [1], "actual_seq_lengths_kv": [5], "block_table": indices(table)}
        window = {"sparse_mode": 4, "pre_tokens": 2, "next_tokens": 0, "input_layout": "TND"}
        return torch_npu.npu_fused_infer_attention_score(query, cache, cache, **lengths, **window)

    query, cache = floats(1, 1, 8), floats(4, 2, 8)
    assert_close(attend(-1, 1, 2, 99), attend(0, 1, 2, 3))
    with pytest.raises(ValueError, match="block_table holds -1"):
        attend(0, -1, 2, 3)


@pytest.mark.parametrize("tracer", ["compile", "make_fx"])
@pytest.mark.skipif(lowland.device.backend() != "cpu", reason="a failed assertion would end the CUDA context")
def test_a_graph_keeps_the_check(tracer):
    def update(rows):
        return torch_npu.npu_scatter_nd_update(x, rows, x[:1])

    x = floats(3, 2)
    graph = make_fx(update)(indices([0])) if tracer == "make_fx" else torch.compile(update, backend="aot_eager")
    assert_close(graph(indices([2])), update(indices([2])))
    with pytest.raises(RuntimeError, match=r"indices\[..., 0\] holds"):
        graph(indices([-1]))
