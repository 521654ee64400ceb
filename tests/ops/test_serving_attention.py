"""The paged cache, and attention over it."""

import itertools
import random

import pytest
import torch
import torch_npu
from torch.testing import assert_close

from lowland.ops.attention import kernel

HEADS, KV_HEADS, DEPTH, PAGE = 6, 2, 24, 16
TRIANGLE = torch.ones(2048, 2048, dtype=torch.bool).triu(1)


def reference(query, key, value, hidden=None, bias=0, sink=None):
    """Of one sequence, as token, head, depth. Also gives the log of each denominator."""
    query, key, value = (each.double().repeat_interleave(HEADS // each.shape[1], 1) for each in (query, key, value))
    scores = torch.einsum("qhd,khd->hqk", query, key) * 0.2 + bias
    if hidden is not None:
        scores = scores.masked_fill(hidden, -torch.inf)
    totals = scores.logsumexp(-1, keepdim=True)
    totals = totals if sink is None else totals.logaddexp(sink[:, None, None])
    return torch.einsum("hqk,khd->qhd", (scores - totals).exp().nan_to_num(), value), totals.transpose(0, 1)


def paged(keys, values, choose, nz=False):
    """Caches of NaN with the sequences scattered into shuffled pages, and their block table."""
    width = max(-(-len(each) // PAGE) for each in keys) + 1
    table = torch.tensor(choose.sample(range(width * len(keys)), width * len(keys)), dtype=torch.int32).view(-1, width)
    slots = torch.cat(
        [
            (row[:, None] * PAGE + torch.arange(PAGE)).flatten()[: len(each)]
            for row, each in zip(table, keys, strict=True)
        ]
    )
    key, value = torch.cat(keys).npu(), torch.cat(values).npu()
    shapes = [(each.shape[1:].numel() // 8, PAGE, 8) if nz else (PAGE, *each.shape[1:]) for each in (key, value)]
    caches = [torch.full((table.numel(), *shape), torch.nan, dtype=key.dtype, device="npu") for shape in shapes]
    torch_npu.npu_scatter_pa_kv_cache(key, value, *caches, slots.npu())
    return *caches, table.npu()


def sequences(lengths, heads, depth=DEPTH, dtype=torch.float32):
    return [torch.randn(length, heads, depth).to(dtype) for length in lengths]


@pytest.mark.parametrize("seed", range(12))
def test_packed_sequences(seed):
    choose, mode, dtype = random.Random(seed), (0, 2, 3, 4)[seed % 4], torch.bfloat16 if seed > 9 else torch.float32
    torch.manual_seed(seed)
    query_lengths = [choose.randint(20, 70), *(choose.choice([0, 1, 9]) for _ in range(2))]
    key_lengths = [choose.randint(70, 200), choose.randint(0, 30), choose.randint(1, 130)]
    queries, keys = sequences(query_lengths, HEADS, dtype=dtype), sequences(key_lengths, KV_HEADS, dtype=dtype)
    values, before, after = sequences(key_lengths, KV_HEADS, 16, dtype), choose.randint(0, 80), choose.randint(-2, 5)
    if seed % 3:
        key, value, table = paged(keys, values, choose)
        key, value = (each.flatten(2) if seed % 3 == 1 else each.transpose(1, 2) for each in (key, value))
        options = {"block_table": table, "block_size": PAGE, "actual_seq_lengths_kv": key_lengths}
    else:
        key, value = torch.cat(keys).npu(), torch.cat(values).npu()
        options = {"actual_seq_lengths_kv": list(itertools.accumulate(key_lengths))}
    options |= {
        "actual_seq_lengths": list(itertools.accumulate(query_lengths)),
        "atten_mask": TRIANGLE.npu() if mode else None,
    }
    options |= {"sparse_mode": mode, "pre_tokens": before, "next_tokens": after, "softmax_lse_flag": True}
    options |= {"num_heads": HEADS, "num_key_value_heads": KV_HEADS, "scale": 0.2, "input_layout": "TND"}
    results = torch_npu.npu_fused_infer_attention_score(torch.cat(queries).npu(), key, value, **options)
    expected = []
    for q, k, v in zip(queries, keys, values, strict=True):
        ahead = torch.arange(len(k)) - torch.arange(len(q))[:, None] - (len(k) - len(q)) * (mode > 2)
        expected.append(reference(q, k, v, {0: None, 4: (ahead < -before) | (ahead > after)}.get(mode, ahead > 0)))
    tolerance = 2e-2 if dtype is torch.bfloat16 else 2e-5
    for result, parts in zip(results, zip(*expected, strict=True), strict=True):
        assert_close(result.cpu().double(), torch.cat(parts), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("layout", ["BSH", "BNSD", "BSND_NBSD"])
def test_batches_with_a_mask_a_bias_ropes_and_a_sink(layout):
    query, key, value = (
        torch.stack(sequences([length] * 2, heads)) for length, heads in ((5, HEADS), (70, KV_HEADS), (70, KV_HEADS))
    )
    hidden, bias, sink = torch.rand(2, 1, 8, 72) < 0.5, torch.randn(1, HEADS, 5, 70), torch.randn(HEADS)
    expected = torch.zeros(2, 5, HEADS, DEPTH)
    for entry, (queries, keys) in enumerate([(5, 70), (3, 41)]):
        operands = query[entry, :queries], key[entry, :keys], value[entry, :keys]
        expected[entry, :queries] = reference(
            *operands, hidden[entry, 0, :queries, :keys], bias[0, :, :queries, :keys], sink
        )[0]

    def arranged(tensor, name):
        return (tensor.flatten(2) if name == "BSH" else tensor.permute(["BSND".index(axis) for axis in name])).npu()

    q, k, v, q_rope, k_rope = (
        arranged(each, layout.split("_")[0])
        for each in (query[..., :16], key[..., :16], value, query[..., 16:], key[..., 16:])
    )
    expected = arranged(expected, layout.split("_")[-1])
    out = [torch.empty_like(expected), torch.empty(1, device="npu")]
    options = {"query_rope": q_rope, "key_rope": k_rope, "atten_mask": hidden.npu(), "pse_shift": bias.npu()}
    options |= {"actual_seq_qlen": [5, 3], "actual_seq_kvlen": [70, 41], "learnable_sink": sink.npu()}
    options |= {"num_query_heads": HEADS, "num_key_value_heads": KV_HEADS, "softmax_scale": 0.2, "input_layout": layout}
    workspace = torch_npu._npu_fused_infer_attention_score_v2_get_max_workspace(q, k, v, **options)
    torch_npu.npu_fused_infer_attention_score_v2.out(q, k, v, **options, workspace=workspace, out=out)
    assert_close(out[0], expected)


def test_decoding():
    lengths = [1, 100, 64]
    query, keys, values = torch.randn(3, HEADS, DEPTH), sequences(lengths, KV_HEADS), sequences(lengths, KV_HEADS, 16)
    key, value, table = paged(keys, values, random.Random(0))
    out = torch.empty(3, HEADS, 16, device="npu")
    torch.ops.npu._npu_paged_attention(query.npu(), key, value, KV_HEADS, HEADS, 0.2, table, torch.tensor(lengths), out)
    expected = [reference(q[None], k, v)[0] for q, k, v in zip(query, keys, values, strict=True)]
    assert_close(out.cpu(), torch.cat(expected).float())


def test_extending_cached_sequences():
    counts, lengths = [3, 1, 20], [40, 17, 20]
    queries, keys, values = sequences(counts, HEADS), sequences(lengths, KV_HEADS), sequences(lengths, KV_HEADS)
    query, out = torch.cat(queries).flatten(1).npu(), torch.empty(sum(counts), HEADS * DEPTH, device="npu")
    sizes = torch.tensor(counts), torch.tensor(lengths), KV_HEADS, HEADS
    torch_npu._npu_flash_attention_qlens(query, *paged(keys, values, random.Random(0)), TRIANGLE, *sizes, 0.2, out)
    expected = [
        reference(q, k, v, TRIANGLE[len(k) - len(q) : len(k), : len(k)])[0]
        for q, k, v in zip(queries, keys, values, strict=True)
    ]
    assert_close(out.cpu(), torch.cat(expected).flatten(1).float())


def test_the_older_operators():
    (query, other), (key, value) = sequences([5, 1], HEADS), sequences([5, 5], KV_HEADS)
    options = {"num_heads": HEADS, "num_key_value_heads": KV_HEADS, "scale_value": 0.2, "input_layout": "BSND"}
    keys = key[None].npu(), value[None].npu()
    for rows in (query, other):  # with a mask, next_tokens of 0 makes it causal, even for one query
        mask = torch.zeros(len(rows), 5, dtype=torch.bool, device="npu")
        result = torch_npu.npu_prompt_flash_attention(rows[None].npu(), *keys, atten_mask=mask, **options)
        assert_close(result[0].cpu(), reference(rows, key, value, TRIANGLE[: len(rows), :5])[0].float())
    result = torch_npu.npu_incre_flash_attention(other[None].npu(), *keys, actual_seq_lengths=[3], **options)
    assert_close(result[0].cpu(), reference(other, key[:3], value[:3])[0].float())
    out = torch.empty_like(query, device="npu")
    torch_npu._npu_flash_attention_unpad(
        query.npu(), key.npu(), value.npu(), torch.tensor([2, 3]), 0.2, HEADS, KV_HEADS, out
    )
    expected = [reference(query[part], key[part], value[part])[0] for part in (slice(2), slice(2, 5))]
    assert_close(out.cpu(), torch.cat(expected).float())


def test_merging_attention_over_parts_of_the_keys():
    (query,), (key, value) = sequences([3], HEADS), sequences([7, 7], KV_HEADS)
    parts = [reference(query, key[part], value[part]) for part in (slice(2), slice(0), slice(2, 7), slice(7))]
    outs, totals = (
        [each.flatten(0, 1).float().npu() for each, _ in parts],
        [each.flatten().float().npu() for _, each in parts],
    )
    outs[1].fill_(torch.nan)
    assert_close(torch_npu.npu_attention_update(totals[:3], outs[:3], 1), (outs[3], totals[3]))


@pytest.mark.parametrize("mode, index", [("Norm", [[0, 2], [1, -1]]), ("PA", [0, 2, 4, -1])])
def test_caching_latent_keys(mode, index):
    kv, gamma, (cos, sin) = (torch.randn(shape, device="npu") for shape in ((2, 1, 2, 16), (8,), (2, 2, 1, 2, 8)))
    caches = torch.zeros((2, 2, 1, 3, 8) if mode == "Norm" else (2, 2, 3, 1, 8), device="npu")
    results = torch_npu.npu_kv_rmsnorm_rope_cache(
        kv, gamma, cos, sin, torch.tensor(index).npu(), *caches, cache_mode=mode, is_output_kv=True
    )
    parts = torch_npu.npu_interleave_rope(kv[..., 8:], cos, sin), torch_npu.npu_rms_norm(kv[..., :8], gamma, 1e-5)[0]
    assert_close(results[2:], parts)
    expected = torch.zeros(2, 6, 8, device="npu")
    expected[:, [0, 2, 4]] = torch.stack(parts).view(2, 4, 8)[:, :3]
    assert_close(caches.view(2, 6, 8), expected)


@pytest.mark.parametrize("nz", [False, True])
def test_gather_undoes_scatter(nz):
    lengths = [40, 0, 17]
    keys, values = sequences(lengths, KV_HEADS), sequences(lengths, KV_HEADS, 16)
    *caches, table = paged(keys, values, random.Random(1), nz)
    if nz:
        assert torch.equal(caches[0][table[0, 1], :, 2].flatten().cpu(), keys[0][PAGE + 2].flatten())
    before = [each.clone() for each in caches]
    torch_npu._npu_reshape_and_cache(keys[0].npu(), values[0].npu(), *caches, torch.full((40,), -1, device="npu"))
    assert_close(caches, before, equal_nan=True)
    key, value = (
        torch.empty(41, KV_HEADS, DEPTH, device="npu"),
        torch.empty(16, KV_HEADS, 41, device="npu").transpose(0, 2),
    )
    ends, offsets = torch.tensor([0, 24, 24, 41], device="npu"), torch.tensor([PAGE, 0, 0], device="npu")
    torch_npu.npu_gather_pa_kv_cache(*caches, table, ends, key, value, seq_offset=offsets, is_seq_lens_cumsum=True)
    assert torch.equal(key.cpu(), torch.cat(keys)[PAGE:]) and torch.equal(value.cpu(), torch.cat(values)[PAGE:])


def test_wild_indices_raise():
    keys, values = sequences([5], KV_HEADS), sequences([5], KV_HEADS, 16)
    key, value, table = paged(keys, values, random.Random(0))
    with pytest.raises(RuntimeError, match="the cache has 32 slots"):
        torch_npu.npu_scatter_pa_kv_cache(keys[0].npu(), values[0].npu(), key, value, torch.arange(5).npu() << 40)
    query, out = torch.ones(1, HEADS, DEPTH, device="npu"), torch.empty(1, HEADS, 16, device="npu")
    with pytest.raises(RuntimeError, match="block_table holds"):
        torch_npu._npu_paged_attention(query, key, value, KV_HEADS, HEADS, 1.0, table + 10**9, torch.tensor([5]), out)
    with pytest.raises(RuntimeError, match="context_lens are"):
        torch_npu._npu_paged_attention(query, key, value, KV_HEADS, HEADS, 1.0, table, torch.tensor([33]), out)


@pytest.mark.parametrize(
    "options, error, message",
    [
        ({"quant_scale2": torch.ones(1)}, NotImplementedError, "quant_scale2"),
        ({"key_antiquant_mode": 1}, NotImplementedError, "key_antiquant_mode"),
        ({"sparse_mode": 9}, NotImplementedError, "sparse_mode 9"),
        ({"num_heads": 3}, RuntimeError, "3 heads"),
        ({"actual_seq_lengths_kv": [9]}, RuntimeError, "at most 4"),
        ({"atten_mask": torch.ones(4, 3)}, RuntimeError, "atten_mask of shape"),
        ({"query_rope": torch.ones(1, 4, 8)}, RuntimeError, "do not fit"),
    ],
)
def test_mistakes_are_named(options, error, message):
    x = torch.ones(1, 4, 8, device="npu")
    with pytest.raises(error, match=message):
        torch_npu.npu_fused_infer_attention_score(x, x, x, **options)


@pytest.fixture
def many_threads(monkeypatch):
    monkeypatch.setattr(kernel, "_PROGRAMS_FOR_A_THREAD", 64)
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(threads)


@pytest.mark.parametrize("seed", range(3))
def test_long_contexts_are_split(seed, many_threads):
    choose, before = random.Random(seed), (10**6, 700, 3)[seed]
    torch.manual_seed(seed)
    key_lengths = [choose.randint(1100, 1500), choose.randint(2, 300), 0]
    queries, (keys, values) = sequences([2, 1, 1], HEADS), (sequences(key_lengths, KV_HEADS) for _ in range(2))
    key, value, table = paged(keys, values, choose)
    options = {"block_table": table, "block_size": PAGE, "actual_seq_lengths_kv": key_lengths, "input_layout": "TND"}
    options |= {"actual_seq_lengths": [2, 3, 4], "sparse_mode": 4, "pre_tokens": before, "next_tokens": 0, "scale": 0.2}
    options |= {"num_heads": HEADS, "num_key_value_heads": KV_HEADS, "softmax_lse_flag": True}
    found = torch_npu.npu_fused_infer_attention_score(torch.cat(queries).npu(), key, value, **options)
    assert kernel._parts(6, key_lengths[0], on_cpu=True) > 3
    expected = []
    for q, k, v in zip(queries, keys, values, strict=True):
        behind = torch.arange(len(k) - len(q), len(k))[:, None] - torch.arange(len(k))
        expected.append(reference(q, k, v, (behind < 0) | (behind > before)))
    assert_close([each.cpu() for each in found], [torch.cat(each).float() for each in zip(*expected, strict=True)])


def test_calls_that_look_alike_do_not_share_results():
    """The second of each pair finds the first one's plan, or must not."""
    options = {"num_heads": HEADS, "num_key_value_heads": KV_HEADS, "scale": 0.2, "input_layout": "TND"}
    for length, spacing, kind in itertools.product((9, 5), (1, 2), ("fresh", "strided", "the query")):
        query, key, value = (
            torch.randn(count, heads * spacing, DEPTH).npu()[:, :heads] for count, heads in ((3, HEADS), (9, 2), (9, 2))
        )
        expected = reference(query.cpu(), key[:length].cpu(), value[:length].cpu())[0].float()
        out = {
            "fresh": query.new_empty(query.shape),
            "strided": query.new_empty(3, HEADS, 40)[..., :DEPTH],
            "the query": query,
        }[kind]
        lengths = {"actual_seq_lengths": [3], "actual_seq_lengths_kv": [length]}
        torch_npu.npu_fused_infer_attention_score.out(
            query, key, value, **options, **lengths, out=[out, out.new_empty(1)]
        )
        assert_close(out.cpu(), expected)


def test_the_older_name_of_the_gather():
    cache, out = torch.randn(3, 2, 1, 4).npu(), torch.empty(2, 3, 1, 4).npu()
    table, lengths, starts = (torch.tensor(each, dtype=torch.int32).npu() for each in ([[0, 2, 1]], [3], [2]))
    torch_npu.atb.npu_paged_cache_load(cache, -cache, table, lengths, seq_starts=starts, key=out[0], value=out[1])
    expected = cache[[2, 1]].flatten(0, 1)[:3]
    assert_close(out, torch.stack((expected, -expected)))
