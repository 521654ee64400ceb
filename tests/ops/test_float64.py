"""Results and gradients against autograd in float64."""

import random
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
import torch_npu
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map_only

from . import definitions
from .definitions import CONSTANTS, DEFINITIONS, STATISTICS
from .samples import SPANNING, Flat, sample

pytestmark = pytest.mark.usefixtures("lone_rank")

# As a share of the largest value.
TOLERANCES = {torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}


def in_float64(tensor):
    return tensor.detach().cpu().double() if tensor.is_floating_point() else tensor.cpu()


def derivatives(function, tensors, trained, order):
    """The results, and the gradients of a weighted sum of them. For order 2, the same again of those gradients."""
    leaves = [each.detach().clone().requires_grad_(wanted) for each, wanted in zip(tensors, trained, strict=True)]
    found = latest = [each for each in tree_leaves(function(*[leaf.clone() for leaf in leaves])) if each.numel()]
    for step in range(order, 0, -1):
        weights = [torch.arange(1.0, each.numel() + 1).cos().mul(8).round().view(each.shape) / 8 for each in latest]
        loss = sum((each.nan_to_num(0, 0, 0) * w.to(each)).sum() for each, w in zip(latest, weights, strict=True))
        inputs = [each for each in leaves if each.requires_grad]
        loss = loss + sum(each.sum() * 0 for each in inputs)
        latest = torch.autograd.grad(loss, inputs, create_graph=step > 1)
        found = [*found, *latest]
    return [in_float64(each) for each in found]


def check(function, definition, tensors, trained=None, order=1, autocast=False):
    trained = trained or [each.is_floating_point() for each in tensors]
    with torch.autocast("npu", torch.bfloat16, autocast):
        found = derivatives(function, [each.npu() for each in tensors], trained, order)
    expected = derivatives(definition, list(map(in_float64, tensors)), trained, order)
    tolerance = max(TOLERANCES[each.dtype] for each in tensors if each.is_floating_point())
    for place, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        scale = max(theirs.nan_to_num(0, 0, 0).abs().max().item() if theirs.numel() else 0, 0.5)
        assert_close(ours, theirs, rtol=0, atol=tolerance * scale, msg=lambda text, at=place: f"value {at}: {text}")


@pytest.mark.parametrize("call", DEFINITIONS)
@pytest.mark.parametrize("autocast", [False, True], ids=["plain", "autocast"])
def test_every_differentiable_operator(call, autocast):
    flat = Flat(call)

    def function(*tensors):
        results = enumerate(flat(*tensors))
        return [each for at, each in results if each.is_floating_point() and at not in STATISTICS.get(flat.name, ())]

    def definition(*tensors):
        given = iter(tensors)
        return DEFINITIONS[call](SimpleNamespace(**tree_map_only(torch.Tensor, lambda _: next(given), sample(call))))

    pairs = zip(flat.tensors, flat.names, strict=True)
    trained = [each.is_floating_point() and (call, name) not in CONSTANTS for each, name in pairs]
    check(function, definition, flat.tensors, trained, 1 if autocast or call in SPANNING else 2, autocast)


def seeded(seed):
    torch.manual_seed(seed)
    return random.Random(seed), list(TOLERANCES)[seed % 3]


@pytest.mark.parametrize("seed", range(18))
def test_attention_of_any_shape(seed):
    draw, dtype = seeded(seed)
    batch, group, queries, keys = draw.randint(1, 2), draw.randint(1, 3), draw.randint(1, 150), draw.randint(1, 150)
    mode, before, after = draw.randrange(5), draw.randint(0, 100), draw.randint(-5, 100)
    mask, ahead = torch.rand(batch, 1, queries, keys) < 0.3, torch.arange(keys) - torch.arange(queries)[:, None]
    ahead = ahead - (keys - queries) * (mode >= 3)
    outside = (ahead < -before) | (ahead > after)
    hidden = [mask | outside, mask, ahead > 0, ahead > 0, outside][mode]
    layout, keep = draw.choice(["BNSD", "BSND"]), 0.75 if seed % 6 == 0 else 1
    bits = torch.randint(256, (batch * 2 * group * queries * keys // 8 + 1,), dtype=torch.uint8)
    kept = (bits[:, None] >> torch.arange(8) & 1).flatten()[: batch * 2 * group * queries * keys].double()
    kept = kept.view(batch, -1, queries, keys) / keep if keep < 1 else 1

    def attend(query, key, value, sink=None):
        turn = (lambda x: x.transpose(1, 2).contiguous()) if layout == "BSND" else (lambda x: x)
        options = {"sparse_mode": mode, "pre_tockens": before, "next_tockens": after, "dropout_mask": bits.npu()}
        operands = *map(turn, (query, key, value)), 2 * group, layout
        return turn(
            torch_npu.npu_fusion_attention(
                *operands, atten_mask=mask.npu(), scale=0.3, keep_prob=keep, sink=sink, **options
            )[0]
        )

    def definition(query, key, value, sink=None):
        return definitions.attention(query, key, value, hidden, 0, sink, 0.3, kept)

    shapes = (batch, 2 * group, queries, 24), (batch, 2, keys, 24), (batch, 2, keys, 16), (2 * group,)
    check(attend, definition, [torch.randn(shape, dtype=dtype) for shape in shapes[: 3 + (seed % 6 == 1)]])


@pytest.mark.parametrize("seed", range(6))
def test_rows_of_any_width(seed):
    draw, dtype = seeded(seed)
    rows, width = draw.choice([1, 37, 70]), draw.choice([6, 1030, 2500])
    x, other, gamma, beta = (torch.randn(shape, dtype=dtype) for shape in [(rows, width)] * 2 + [width] * 2)
    check(lambda *each: torch_npu.npu_rms_norm(*each)[0], definitions.rms_norm, [x, gamma])
    check(
        lambda *each: torch_npu.npu_deep_norm(*each, 2)[2],
        lambda x, other, beta, gamma: F.layer_norm(2 * x + other, [width], gamma, beta, 1e-6),
        [x, other, beta, gamma],
    )
    check(lambda x: torch_npu.npu_swiglu(x.T, 0).T, lambda x: F.silu(x[:, : width // 2]) * x[:, width // 2 :], [x])
    check(lambda x: torch_npu.npu_geglu(x, -1, 0, True)[0], lambda x: F.gelu(x.chunk(2, 1)[0]) * x.chunk(2, 1)[1], [x])
    check(
        lambda x: torch_npu.npu_scaled_masked_softmax(x[None, None], x.bool(), 2, True)[0, 0],
        lambda x: (2 * x).masked_fill(x.new_ones(x.shape).triu(1).bool(), -1e4).softmax(1),
        [x],
    )
    index = torch.randperm(2 * rows) if seed % 2 else torch.randint(-1, 2 * rows, (2 * rows,))
    check(
        torch_npu.npu_moe_token_unpermute,
        lambda x, index, probs: (probs[:, None] @ F.pad(x, (0, 0, 0, 1))[index.view(-1, 2)])[:, 0],
        [torch.cat((x, other)), index, torch.rand(rows, 2, dtype=dtype)],
    )
    target, reduction = torch.randint(width, (rows,)), draw.choice(["none", "mean"])
    check(
        lambda x, target: torch_npu.npu_cross_entropy_loss(x, target, reduction=reduction)[0],
        lambda x, target: F.cross_entropy(x, target, reduction=reduction).flatten(),
        [4 * x, target],
    )


@pytest.mark.parametrize("split_item", [0, 3])
@pytest.mark.parametrize("form", ["rows", "pairs", "separate", "depth"])
def test_grouped_products_of_every_form(form, split_item):
    x, weight, bias = torch.randn(7, 5), torch.randn(3, 5, 4), torch.randn(3, 4)
    sizes, groups = [2, 0, 4], [2, 1, 2] if form == "pairs" else [0, 1, 2]
    listed = torch.tensor(list(zip(groups, sizes, strict=True)) if form == "pairs" else sizes).npu()
    options = {"split_item": split_item, "group_list": listed, "group_list_type": 1 + (form == "pairs"), "act_type": 5}

    def product(x, weight, bias):
        if form == "depth":
            return torch_npu.npu_grouped_matmul([x.T], [x @ weight[0]], group_type=2, **options)
        if form == "separate":
            lists = x[:6].split(sizes), weight.unbind()
            return torch_npu.npu_grouped_matmul(*lists, bias=bias.unbind(), group_type=0, **options)
        return torch_npu.npu_grouped_matmul([x], [weight], bias=[bias], group_type=0, **options)

    def definition(x, weight, bias):
        if form == "depth":
            parts = [F.silu(rows.T @ rows @ weight[0]) for rows in x[:6].split(sizes)]
            return torch.stack(parts) if split_item else parts
        parts = [F.silu(rows @ weight[at] + bias[at]) for at, rows in zip(groups, x[:6].split(sizes), strict=True)]
        return F.pad(torch.cat(parts), (0, 0, 0, form != "separate")) if split_item else parts

    check(product, definition, [x, weight, bias])


# The explicit call, from the forward call's arguments `a`, results `r` and gradient `g`; and whose gradients it gives.
npu = torch_npu
EXPLICIT = {
    "npu_add_layer_norm": (
        lambda a, r, g: npu.npu_add_layer_norm_backward(g, a.x1, a.x2, r[2], r[1], a.gamma, None),
        "x1 x2 gamma beta",
    ),
    "npu_confusion_transpose": (
        lambda a, r, g: npu.npu_confusion_transpose_backward(g, a.perm, [2, 3, 4], False),
        "self",
    ),
    "npu_cross_entropy_loss": (
        lambda a, r, g: npu.npu_cross_entropy_loss_backward(g, r[1], a.target, a.weight, label_smoothing=0.2),
        "input",
    ),
    "npu_deep_norm": (lambda a, r, g: npu.npu_deep_norm_backward(g, a.x, a.gx, a.gamma, *r[:2]), "x gx beta gamma"),
    "npu_dropout_do_mask": (lambda a, r, g: npu.npu_dropout_backward(g, r[1], a.p), "self"),
    "npu_fast_gelu": (lambda a, r, g: npu.npu_fast_gelu_backward(g, a.self), "self"),
    "npu_geglu": (lambda a, r, g: npu.npu_geglu_grad(g, a.self, r[1]), "self"),
    "npu_group_norm_swish": (
        lambda a, r, g: npu.npu_group_norm_swish_grad(g, a.input, 2, a.weight, a.bias, *r[1:], [True] * 3, 1.5),
        "input weight bias",
    ),
    "npu_linear": (lambda a, r, g: npu.npu_linear_backward(g, a.input, a.weight), "input weight"),
    "npu_masked_causal_conv1d": (lambda a, r, g: npu.npu_masked_causal_conv1d_backward(g, **vars(a)), "input weight"),
    "npu_mhc_post": (lambda a, r, g: npu.npu_mhc_post_backward(g, **vars(a)), "x h_res h_out h_post"),
    "npu_mish": (lambda a, r, g: npu.npu_mish_backward(g, a.self), "self"),
    "npu_moe_gating_top_k": (lambda a, r, g: npu.npu_moe_gating_top_k_backward(r[2], g, r[1]), "x"),
    "npu_moe_token_permute": (lambda a, r, g: npu.npu_moe_token_permute_grad(a.tokens, g, a.indices, r[1]), "tokens"),
    "npu_moe_token_unpermute": (
        lambda a, r, g: npu.npu_moe_token_unpermute_grad(a.permuted_tokens, g, a.sorted_indices, a.probs),
        "permuted_tokens probs",
    ),
    "npu_rms_norm": (lambda a, r, g: npu.npu_rms_norm_backward(g, a.self, a.gamma, r[1]), "self gamma"),
    "npu_rotary_mul": (lambda a, r, g: npu.npu_rotary_mul_backward(g, a.self, a.r1, a.r2), "self r1 r2"),
    "npu_scaled_masked_softmax": (
        lambda a, r, g: npu.npu_scaled_masked_softmax_backward(g, *r, a.mask, 0.7, False),
        "x",
    ),
    "npu_silu": (lambda a, r, g: npu.npu_silu_backward(g, a.self, *r), "self"),
    "npu_softmax_cross_entropy_with_logits": (
        lambda a, r, g: npu.npu_softmax_cross_entropy_with_logits_backward(g, a.self, a.labels),
        "self",
    ),
    "npu_swiglu": (lambda a, r, g: npu.npu_swiglu_backward(g, a.self), "self"),
}


@pytest.mark.parametrize("name", EXPLICIT)
def test_an_explicit_backward_operator(name):
    backward, trained = EXPLICIT[name]
    given = sample(name)
    wide = tree_map_only(torch.Tensor, in_float64, given)
    leaves = [wide[each].requires_grad_() for each in trained.split()]
    result = tree_leaves(DEFINITIONS[name](SimpleNamespace(**wide)))[0]
    slope = torch.randn(result.shape)
    found = backward(SimpleNamespace(**given), tree_leaves(getattr(npu, name)(**given)), slope.npu())
    expected = torch.autograd.grad(result, leaves, slope.double())
    assert_close(list(map(in_float64, tree_leaves(found))), list(expected), rtol=1e-4, atol=1e-5)


def test_dropout_after_a_softmax_and_its_gradient():
    x, other = (torch.randn(30, 50, device="npu", requires_grad=True) for _ in range(2))
    mask, shares, dropped = npu.npu_dropout_with_add_softmax(x, other, 0.5, 0.25, -1)
    assert_close(shares, (0.5 * x + other).softmax(1))
    assert_close(dropped, shares * (dropped > 0) / 0.75)
    assert 0.2 < (dropped == 0).float().mean() < 0.3
    slope = torch.randn_like(x)
    found = npu.npu_dropout_with_add_softmax_backward(slope, mask, shares, 0.5, 0.25, -1)
    assert_close(found, torch.autograd.grad(dropped, (x, other), slope))


@pytest.mark.parametrize("pse_type", [0, 1])
def test_the_second_version_of_attention_and_its_gradient(pse_type):
    tensors = [torch.randn(1, 2, 5, depth) for depth in (8, 8, 8, 5, 4, 4)]

    def call(function, query, key, value, pse, query_rope, key_rope, *more, **options):
        ropes = {"query_rope": query_rope, "key_rope": key_rope}
        return function(query, key, value, *more, 2, "BNSD", pse=pse, pse_type=pse_type, **ropes, **options)

    def definition(query, key, value, pse, query_rope, key_rope):
        bias = pse * (2 - pse_type) + query_rope @ key_rope.mT
        return definitions.attention(query, key, value, pse=bias, scale=0.5)

    check(lambda *each: call(npu.npu_fusion_attention_v2, *each, scale=0.5)[0], definition, tensors)
    leaves = [each.npu().requires_grad_() for each in tensors]
    out, peak, total, *_ = call(npu.npu_fusion_attention_v2, *leaves, scale=0.5)
    saved = {"softmax_max": peak, "softmax_sum": total, "attention_in": out, "scale_value": 0.5}
    found = call(npu.npu_fusion_attention_grad_v2, *leaves, out, **saved)
    assert_close(found[:6], torch.autograd.grad(out, leaves, out))


def test_padded_routing_by_a_map():
    chosen = torch.tensor([[1, 0], [1, 1], [1, 0]]).bool().npu()

    def there_and_back(x, probs):
        rows, shares, sources = npu.npu_moe_token_permute_with_routing_map(
            x, chosen, probs=probs, num_out_tokens=4, drop_and_pad=True
        )
        options = {"probs": probs, "routing_map": chosen, "drop_and_pad": True}
        return rows, shares, npu.npu_moe_token_unpermute_with_routing_map(rows, sources, x.shape, **options)

    def definition(x, probs):  # the first expert drops the last token, and the second is padded with the first
        sums = probs.sum(1) * torch.tensor([1, 1, 0])
        return x[[0, 1, 1, 0]], probs[[0, 1, 1, 0], [0, 0, 1, 1]], x * sums[:, None]

    check(there_and_back, definition, [torch.randn(3, 4), torch.rand(3, 2)])


def test_copies_in_other_shapes():
    def copies(x):
        parts = npu.npu_slice(x, [1, 0], [-1, 2]), npu.npu_indexing(x, [0, 1], [3, 4], [2, 2])
        shapes = npu.npu_transpose(x, [1, 0]), npu.npu_reshape(x, [2, 6]), npu.npu_broadcast(x, [2, 3, 4])
        return *parts, *shapes, npu.npu_dtype_cast(x, torch.float64), npu.fast_gelu(input=x)

    def definition(x):
        return x[1:, :2], x[::2, 1::2], x.T, x.view(2, 6), x.expand(2, 3, 4), x, x * torch.sigmoid(1.702 * x)

    check(copies, definition, [torch.randn(3, 4)])


def test_a_cast_to_the_same_dtype_is_a_copy():
    x = torch.ones(3, device="npu")
    npu.npu_dtype_cast(x, torch.float32).zero_()
    assert x.tolist() == [1, 1, 1]


def test_hyper_connections_without_a_mixture():
    given = sample("npu_mhc_pre")
    whole = npu.npu_mhc_pre(**given)
    found = npu.npu_mhc_pre(
        **given | {name: given[name][:size] for name, size in (("phi", 4), ("alpha", 2), ("bias", 4))}
    )
    assert_close(found[:3], (*whole[:2], torch.zeros_like(whole[2])))
