import pytest
import torch
import torch_npu
from torch_npu import npu_fusion_attention  # transformers does this wherever torch_npu can be imported

from lowland.ops.attention import formula

B, N, KV, SQ, SK, D = 2, 4, 2, 5, 7, 8
TRIANGLE = torch.ones(16, 16, dtype=torch.bool).triu(1)
AHEAD = torch.arange(SK) - torch.arange(SQ)[:, None]
LAYOUTS = {
    "BNSD": lambda x: x,
    "BSND": lambda x: x.transpose(1, 2),
    "BSH": lambda x: x.transpose(1, 2).flatten(2),
    "SBH": lambda x: x.permute(2, 0, 1, 3).flatten(2),
}


@pytest.fixture
def qkv(monkeypatch):
    monkeypatch.setattr(formula, "_SCORES_AT_ONCE", 2 * B * N * SK)
    monkeypatch.setattr(formula, "_FEWEST_QUERIES", 1)
    torch.manual_seed(0)
    return torch.randn(B, N, SQ, D), torch.randn(B, KV, SK, D), torch.randn(B, KV, SK, D - 2)


def reference(q, k, v, mask=None):
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, mask, scale=0.3, enable_gqa=True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(qkv, layout):
    output, peak, total, *_ = torch.ops.npu.npu_fusion_attention(
        *(LAYOUTS[layout](each).npu() for each in qkv), N, layout, scale=0.3
    )
    torch.testing.assert_close(output.cpu(), LAYOUTS[layout](reference(*qkv)))
    scores = 0.3 * qkv[0] @ qkv[1].repeat_interleave(2, 1).mT
    torch.testing.assert_close((peak + total.log()).cpu(), scores.logsumexp(-1, True).expand(B, N, SQ, 8))


@pytest.mark.parametrize(
    "options, seen",
    [
        ({"atten_mask": AHEAD % 2 == 1}, AHEAD % 2 == 0),
        ({"atten_mask": (AHEAD < 3).to(torch.uint8), "sparse_mode": 1}, AHEAD >= 3),
        ({"atten_mask": TRIANGLE, "sparse_mode": 2}, AHEAD <= 0),
        ({"atten_mask": TRIANGLE, "sparse_mode": 3}, AHEAD <= 2),
        ({"atten_mask": TRIANGLE, "sparse_mode": 4, "pre_tockens": 1, "next_tockens": 0}, (AHEAD == 1) | (AHEAD == 2)),
        ({"sparse_mode": 2}, None),
    ],
)
def test_masks(qkv, options, seen):
    torch.testing.assert_close(npu_fusion_attention(*qkv, N, "BNSD", scale=0.3, **options)[0], reference(*qkv, seen))


def test_bias_is_scaled_and_gradients_flow(qkv):
    inputs = [each.requires_grad_() for each in (*qkv, torch.randn(B, N, 1, SK))]
    got = npu_fusion_attention(*qkv, N, "BNSD", pse=inputs[3], scale=0.3)[0]
    want = reference(*qkv, 0.3 * inputs[3])
    torch.testing.assert_close(*(torch.autograd.grad(each.square().sum(), inputs) for each in (got, want)))


def test_a_sink_is_a_key_whose_value_is_zero(qkv):
    q, k, v = qkv
    sink, bias = torch.randn(N), torch.zeros(N, SQ, SK + 1)
    bias[..., -1] = sink[:, None]
    want = reference(q, *(torch.nn.functional.pad(each, (0, 0, 0, 1)) for each in (k, v)), bias)
    torch.testing.assert_close(npu_fusion_attention(*qkv, N, "BNSD", scale=0.3, sink=sink)[0], want)


def test_packed_sequences(qkv):
    q, k, v = (each[0] for each in qkv)
    ends = {"actual_seq_qlen": [2, 2, 5, 0], "actual_seq_kvlen": [3, 3, 7, 0]}
    packed = (each.transpose(0, 1) for each in (q, k, v))
    got = npu_fusion_attention(*packed, N, "TND", scale=0.3, atten_mask=TRIANGLE, sparse_mode=3, **ends)[0]
    first = reference(q[:, :2], k[:, :3], v[:, :3], AHEAD[:2, :3] <= 1)
    second = reference(q[:, 2:], k[:, 3:], v[:, 3:], AHEAD[:3, :4] <= 1)
    torch.testing.assert_close(got, torch.cat([first, second], 1).transpose(0, 1))


def test_dropout_keeps_the_mean():
    torch.manual_seed(0)
    ones = torch.ones(1, 1, 256, 4)
    output = npu_fusion_attention(ones, ones, ones, 1, "BNSD", keep_prob=0.25)[0]
    assert abs(output.mean() - 1) < 0.05 < output.std()


def test_dropout_follows_the_generator_and_its_mask():
    zeros, identity = torch.zeros(1, 2, 16, 16, device="npu"), torch.eye(16, device="npu").expand(1, 2, 16, 16)

    def kept():
        return torch_npu.npu_fusion_attention_v3(zeros, zeros, identity, 2, "BNSD", keep_prob=0.5)[0].flatten() * 8

    torch.npu.manual_seed(5)
    first, state, second = kept(), torch.npu.get_rng_state(), kept()
    torch.npu.set_rng_state(state)
    assert torch.equal(kept(), second) and not torch.equal(first, second)
    mask = torch_npu._npu_dropout_gen_mask(zeros, [2, 16, 16], 0.5, 5, 0).tolist()
    assert first.tolist() == [byte >> place & 1 for byte in mask for place in range(8)]


@pytest.mark.parametrize(
    "options, error",
    [
        ({"prefix": [1]}, NotImplementedError),
        ({"sparse_mode": 7}, NotImplementedError),
        ({"pse": torch.zeros(B, N, 3, SK)}, NotImplementedError),
        ({"actual_seq_kvlen": [3, 7]}, NotImplementedError),
        ({"keep_prob": 0}, ValueError),
        ({"head_num": 3}, RuntimeError),
        ({"sink": torch.zeros(N + 1)}, ValueError),
        ({"atten_mask": TRIANGLE}, ValueError),
        ({"input_layout": "NZ"}, ValueError),
    ],
)
def test_a_refusal_names_the_argument(qkv, options, error):
    with pytest.raises(error, match=next(iter(options))):
        torch_npu.npu_fusion_attention(*qkv, **{"head_num": N, "input_layout": "BNSD", **options})


@pytest.mark.parametrize("layout, softmax_layout", [("BSND", ""), ("TND", ""), ("TND", "TND")])
def test_the_gradient_operator_agrees_with_autograd(layout, softmax_layout):
    lead = [9] if layout == "TND" else [2, 9]
    leaves = [
        torch.randn(*shape, device="npu", requires_grad=True)
        for shape in ([*lead, 4, 8], [*lead, 2, 8], [*lead, 2, 8], [4])
    ]
    options = {"sink": leaves[3], "atten_mask": torch.ones(9, 9, device="npu").triu(1).bool(), "sparse_mode": 3}
    options["keep_prob"] = 1.0 if softmax_layout else 0.7
    if layout == "TND":
        options |= {"actual_seq_qlen": [4, 9], "actual_seq_kvlen": [2, 9], "softmax_layout": softmax_layout}
    out, peak, total, _, seed, offset, _ = torch_npu.npu_fusion_attention(*leaves[:3], 4, layout, scale=0.3, **options)
    options |= {"seed": seed, "offset": offset}
    slope, saved = torch.randn_like(out), {"softmax_max": peak, "softmax_sum": total, "attention_in": out}
    with torch.inference_mode():
        found = torch.ops.npu.npu_fusion_attention_grad(
            *leaves[:3], slope, 4, layout, scale_value=0.3, **saved, **options
        )
    torch.testing.assert_close((*found[:3], found[4]), torch.autograd.grad(out, leaves, slope))


def test_the_gradient_of_some_keys_uses_the_whole_softmax():
    leaves = query, key, value = [torch.randn(1, 2, 6, 8, device="npu", requires_grad=True) for _ in range(3)]
    out, peak, total, *_ = torch_npu.npu_fusion_attention(query, key, value, 2, "BNSD")
    slope, saved = torch.randn_like(out), {"softmax_max": peak, "softmax_sum": total, "attention_in": out}
    halves = zip(key.chunk(2, 2), value.chunk(2, 2), strict=True)
    first, second = (torch_npu.npu_fusion_attention_grad(query, *half, slope, 2, "BNSD", **saved) for half in halves)
    joined = first[0] + second[0], *(torch.cat((first[part], second[part]), 2) for part in (1, 2))
    torch.testing.assert_close(joined, torch.autograd.grad(out, leaves, slope), rtol=1e-4, atol=1e-4)
