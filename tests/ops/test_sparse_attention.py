"""DeepSeek's operators: the indexer, attention over what it picks, and all that comes before latent attention."""

import pytest
import torch
import torch.nn.functional as F
import torch_npu
from torch.testing import assert_close

from .samples import sample

QUERIES, KEYS, HEADS, DEPTH, PAGE = [3, 1], [7, 10], 4, 8, 4
TABLE = torch.tensor([[4, 1, -1], [0, 5, 2]], dtype=torch.int32)


def laid_out(layout, lengths, *tensors):
    """Of tensors that are batch, token, head and perhaps depth."""
    for tensor in tensors:
        if layout == "TND":
            tensor = torch.cat([each[:length] for each, length in zip(tensor, lengths, strict=True)])
        elif layout == "PA_BSND":
            pages, tensor = tensor.unflatten(1, (3, PAGE)), tensor.new_zeros(6, PAGE, *tensor.shape[2:])
            tensor[TABLE[TABLE >= 0]] = pages[TABLE >= 0]
        yield tensor.npu()


def options(query_layout, key_layout, suffix):
    given = {"actual_seq_lengths_query": (query_layout, QUERIES), f"actual_seq_lengths_{suffix}": (key_layout, KEYS)}
    given = {
        name: torch.tensor(each).cumsum(0) if kind == "TND" else torch.tensor(each)
        for name, (kind, each) in given.items()
    }
    given |= {"block_table": TABLE} if key_layout == "PA_BSND" else {}
    return {name: each.npu() for name, each in given.items()} | {
        "layout_query": query_layout,
        f"layout_{suffix}": key_layout,
    }


def each_query(layout, found):
    """Its sequence, its place there, how many keys it sees, and its row of `found`."""
    places = [(batch, at) for batch, count in enumerate(QUERIES) for at in range(count)]
    for row, (batch, at) in enumerate(places):
        yield (
            batch,
            at,
            KEYS[batch] - QUERIES[batch] + at + 1,
            (found[row] if layout == "TND" else found[batch, at]).cpu(),
        )


LAYOUTS = pytest.mark.parametrize("layouts", [("BSND", "BSND"), ("TND", "TND"), ("TND", "PA_BSND")], ids="-".join)


@LAYOUTS
@pytest.mark.parametrize("is_int8", [False, True])
def test_the_indexer(layouts, is_int8):
    torch.manual_seed(0)
    query, key = torch.randint(0, 99, (2, 3, HEADS, DEPTH)) - 40, torch.randint(0, 99, (2, 12, 1, DEPTH)) - 40
    (weights, query_scale), key_scale = torch.rand(2, 2, 3, HEADS), torch.rand(2, 12, 1)
    given = options(*layouts, "key") | {"sparse_count": 6}
    real_query, real_key = query * query_scale[..., None], key * key_scale[..., None]
    if is_int8:
        q, w, q_scale = laid_out(layouts[0], QUERIES, query.char(), weights, query_scale)
        k, k_scale = laid_out(layouts[1], KEYS, key.char(), key_scale)
        found = torch_npu.npu_quant_lightning_indexer(q, k, w, q_scale, k_scale, 0, 0, **given)
    else:
        (q, w), (k,) = laid_out(layouts[0], QUERIES, real_query, weights), laid_out(layouts[1], KEYS, real_key)
        found = torch_npu.npu_lightning_indexer(q, k, w, **given)[0]
    for batch, at, seen, row in each_query(layouts[0], found):
        scores = weights[batch, at] @ (real_query[batch, at] @ real_key[batch, :seen, 0].T).relu()
        assert row[0].tolist() == [*scores.argsort(descending=True, stable=True).tolist(), -1][:6]


@LAYOUTS
@pytest.mark.parametrize("is_int8", [False, True])
def test_attention_over_picked_blocks(layouts, is_int8):
    torch.manual_seed(0)
    query, rope, steps = torch.randn(2, 3, HEADS, DEPTH + 2), torch.randn(2, 12, 1, 2), torch.rand(2, 12, 1, 2) / 9
    codes, picks = torch.randint(-9, 9, (2, 12, 1, DEPTH)).char(), torch.rand(2, 3, 1, 6).argsort()[..., :4].int()
    picks[0, 1, 0, 2:] = -1
    key = codes * steps.repeat_interleave(DEPTH // 2, 3)
    q, chosen = laid_out(layouts[0], QUERIES, query, picks)
    given = options(*layouts, "kv") | {"sparse_block_size": 2}
    if is_int8:
        (k,) = laid_out(layouts[1], KEYS, torch.cat((codes, rope.view(torch.int8), steps.view(torch.int8)), 3))
        given |= {"tile_size": DEPTH // 2, "rope_head_dim": 2}
        found = torch_npu.npu_kv_quant_sparse_flash_attention(q, k, k, chosen, 0.3, 2, 2, **given)
    else:
        k, k_rope = laid_out(layouts[1], KEYS, key, rope)
        given |= {"query_rope": q[..., DEPTH:], "key_rope": k_rope}
        found = torch_npu.npu_sparse_flash_attention(q[..., :DEPTH], k, k, chosen, 0.3, **given)[0]
    for batch, at, seen, row in each_query(layouts[0], found):
        read = [each for each in range(seen) if each // 2 in picks[batch, at, 0]]
        scores = query[batch, at] @ torch.cat((key, rope), 3)[batch, read, 0].T * 0.3
        assert_close(row, scores.softmax(1) @ key[batch, read, 0])


@pytest.mark.parametrize("mode", [0, 1, 2])
def test_the_prolog_of_latent_attention(mode):
    given = sample("npu_mla_prolog_v3")
    x, dq, uq, uk, dkv, q_gain, kv_gain, sin, cos, latents, ropes, _ = (each.cpu() for each in given.values())

    def rotated(rows):
        even, odd = rows[..., ::2], rows[..., 1::2]
        return torch.cat((even, odd), -1) * cos[:, None] + torch.cat((-odd, even), -1) * sin[:, None]

    for name in ["uq_qr", "dq", "dkv_kr"][: (0, 1, 3)[mode]]:
        codes, steps = torch_npu.npu_dynamic_quant(given[f"weight_{name}"], quant_mode="perchannel")
        given |= {f"weight_{name}": codes, f"dequant_scale_w_{name}": steps[None]}
    if mode == 2:
        given["token_x"], given["dequant_scale_x"] = torch_npu.npu_dynamic_quant(given["token_x"])
    found = torch_npu.npu_mla_prolog_v3(**given, weight_quant_mode=mode)
    queries, keys = (F.rms_norm(x @ dq, [6], q_gain, 1e-5) @ uq).view(3, 2, 7), (x @ dkv)[:, None]
    latents.view(8, 1, 5)[[5, 2]] = F.rms_norm(keys[..., :5], [5], kv_gain, 1e-5)[::2]
    ropes.view(8, 1, 4)[[5, 2]] = rotated(keys[..., 5:])[::2]
    expected = torch.einsum("tnd,ndr->tnr", queries[..., :3], uk), rotated(queries[..., 3:]), latents, ropes
    tolerance = {"atol": 0.05, "rtol": 0.02} if mode else {}
    assert_close((*found[:2], given["kv_cache"], given["kr_cache"]), expected, check_device=False, **tolerance)
