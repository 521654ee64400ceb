"""The fused optimisers, against PyTorch's or against their definitions in float64."""

import copy
import io
import math

import pytest
import torch
import torch_npu
from torch import optim
from torch.testing import assert_close
from torch_npu import optim as fused

SHAPES = [(), (0, 3), (5,), (3, 7), (2, 3, 4, 5), (8192 + 1025,)]
TWINS = [
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True}),
    ("Adam", {"lr": 0.1, "weight_decay": 0.1}),
    ("AdamW", {"lr": 0.1}),
    ("AdamW", {"lr": 0.1, "betas": (0.5, 0.6), "amsgrad": True}),
    ("RMSprop", {}),
    ("RMSprop", {"momentum": 0.5, "centered": True, "weight_decay": 0.1}),
    ("Adadelta", {"weight_decay": 0.1}),
]


def weights(device, dtype=torch.float32):
    torch.manual_seed(0)
    made = [torch.randn(shape).to(device, dtype) for shape in SHAPES]
    made += [made[4].clone(memory_format=torch.channels_last), made[3].clone()[:, ::2], made[3].clone().T]
    return [each.requires_grad_() for each in made]


def train(optimiser, steps, gaps=True):
    for step in steps:
        torch.manual_seed(step + 1)
        for place, weight in enumerate(optimiser.param_groups[0]["params"]):
            slope = torch.randn(weight.shape).to(weight)
            weight.grad = None if gaps and place == step else slope
        optimiser.step()
    return [each.detach().cpu().double() for each in optimiser.param_groups[0]["params"]]


@pytest.mark.parametrize("name, options", TWINS)
def test_it_agrees_with_pytorch_and_takes_over_its_checkpoint(name, options):
    expected = train(getattr(optim, name)(weights("cpu", torch.float64), **options), range(5))
    kind = getattr(fused, f"NpuFused{name}")
    assert_close(train(kind(weights("npu"), **options), range(5)), expected, rtol=1e-5, atol=1e-5)

    first = getattr(optim, name)(tensors := weights("npu"), **options)
    train(first, range(2))
    second = kind(tensors, **options)
    second.load_state_dict(first.state_dict())
    assert_close(train(second, range(2, 5)), expected, rtol=1e-5, atol=1e-5)


def moments(state, slope):
    state["m"] = 0.9 * state.get("m", 0) + 0.1 * slope
    state["v"] = 0.999 * state.get("v", 0) + 0.001 * slope**2
    return state["m"], state["v"]


def lamb(weight, slope, state, step, norm):
    mean, square = moments(state, slope / max(norm, 1))
    move = mean / (square.sqrt() + 1e-6) + 0.1 * weight
    return weight - 0.01 * move * weight.norm().clamp(max=10) / move.norm()


def bert(weight, slope, state, step, norm):
    mean, square = moments(state, slope / max(norm, 1))
    rate = 0.01 * [0, 0.5, 1, 6 / 6 - 1 / 6][step]
    return weight - rate * (mean / (square.sqrt() + 1e-6) + 0.1 * weight)


def adamp(weight, slope, state, step, norm):
    mean, square = moments(state, slope)
    move, decay = (0.9 * mean + 0.1 * slope) / ((square / (1 - 0.999 ** (step + 1))).sqrt() + 1e-8), 0.1
    if weight.dim() > 1 and weight.numel():  # with so large a delta, every matrix counts as free of scale
        unit = torch.nn.functional.normalize(weight.flatten(1), dim=1)
        move, decay = move - (unit * (unit * move.flatten(1)).sum(1, keepdim=True)).view(move.shape), 0.01
    return weight * (1 - 0.01 * decay) - 0.01 / (1 - 0.9 ** (step + 1)) * move


def tensorflows(weight, slope, state, step, norm):
    state["v"] = 0.9 * state.get("v", 1) + 0.1 * slope**2
    state["m"] = 0.5 * state.get("m", 0) + 0.01 * slope / (state["v"] + 1e-10).sqrt()
    return 0.9 * weight - state["m"]


@pytest.mark.parametrize(
    "name, options, rule",
    [
        ("Lamb", {"use_global_grad_norm": True}, lamb),
        ("BertAdam", {"warmup": 0.25, "t_total": 8}, bert),
        ("AdamP", {"delta": 100, "nesterov": True}, adamp),
        ("RMSpropTF", {"momentum": 0.5, "decoupled_decay": True}, tensorflows),
    ],
)
def test_it_follows_its_definition_across_a_checkpoint(name, options, rule):
    expected = [each.detach() for each in weights("cpu", torch.float64)]
    states = [{} for _ in expected]
    for step in range(4):
        torch.manual_seed(step + 1)
        slopes = [torch.randn(each.shape).double() for each in expected]
        norm = math.hypot(*[each.norm() for each in slopes])
        expected = [rule(*each, step, norm) for each in zip(expected, slopes, states, strict=True)]
    tensors = weights("npu")
    first, second = (getattr(fused, f"NpuFused{name}")(tensors, 0.01, weight_decay=0.1, **options) for _ in range(2))
    train(first, range(2), gaps=False)
    torch.save(first.state_dict(), file := io.BytesIO())
    second.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    assert_close(train(second, range(2, 4), gaps=False), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_halves_are_rounded_once(dtype):
    narrow = weights("npu", dtype)
    wide = [each.detach().float() for each in narrow]
    for first, second in zip(narrow, wide, strict=True):
        first.grad = torch.randn_like(first)
        second.grad = first.grad.float()
    for tensors in (narrow, wide):
        fused.NpuFusedAdamW(tensors, 0.1).step()
    assert_close(narrow, [each.to(dtype) for each in wide], rtol=0, atol=0)


def test_a_step_spoils_what_autograd_saved():
    (weight,) = tensors = [torch.ones(3, device="npu", requires_grad=True)]
    weight.grad, loss = torch.ones_like(weight), weight.square().sum()
    fused.NpuFusedSGD(tensors, 0.1).step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("spoil", ["freed", "short"])
def test_a_bad_state_is_refused(spoil):
    optimiser = fused.NpuFusedAdam(tensors := weights("npu"))
    before = train(optimiser, [0], gaps=False)
    if spoil == "freed":
        optimiser.state[tensors[5]]["exp_avg"].untyped_storage().resize_(0)
    else:
        optimiser.state[tensors[5]]["exp_avg"] = torch.zeros(2, device="npu")
    with pytest.raises(ValueError, match="its state|or state"):
        optimiser.step()
    assert_close(train(optimiser, []), before)


def test_combined_tensors_are_the_parameters_and_their_gradients():
    model = torch.nn.Linear(3, 2).npu()
    optimiser, before = fused.NpuFusedSGD(model.parameters(), 1.0), copy.deepcopy(model)
    for _ in range(2):
        model.zero_grad()
        model(torch.ones(3, device="npu")).sum().backward()
        optimiser.get_combined_grads()[0].mul_(3)
        assert_close(optimiser.clip_grad_norm_fused_(1e3).item(), 3 * math.sqrt(8))
        optimiser.step()
    flat, halves = optimiser.get_combined_params()
    assert halves is None
    assert_close(flat, torch.nn.utils.parameters_to_vector(before.parameters()) - 6)
    flat.zero_()
    assert not model.weight.any()


def test_the_operators_of_adam():
    (theirs, first, second), slopes = torch.ones(3, 5, device="npu"), torch.randn(3, 5, device="npu")
    optimiser, states = optim.AdamW([theirs], 0.1, weight_decay=0, amsgrad=True), torch.zeros(5, 5, device="npu")
    plain = optim.Adam([other := theirs.clone()], 0.1, eps=0)
    for step, slope in enumerate(slopes):
        theirs.grad = other.grad = slope
        optimiser.step()
        plain.step()
        numbers = 0.9**step, 0.999**step, 0.1, 0, 0.9, 0.999, 1e-8
        torch_npu.npu_apply_adam_w(*numbers, -slope, states[4], True, True, out=(first, *states[:2]))
        numbers = 0.9 ** (step + 1), 0.999 ** (step + 1), 0.1, 0.9, 0.999, 0
        torch_npu.npu_apply_adam(*numbers, slope, None, None, out=(second, *states[2:4]))
    assert_close((first, second), (theirs, other))


@pytest.mark.filterwarnings("ignore:Dynamo does not know")
def test_a_compiled_step_updates():
    weight = torch.ones(3, device="npu", requires_grad=True)
    optimiser = fused.NpuFusedSGD([weight], 0.25)
    loss = torch.compile(lambda x: x.sum() if x.is_npu else None, backend="aot_eager", fullgraph=True)
    step = torch.compile(optimiser.step, backend="aot_eager")
    for _ in range(3):
        optimiser.zero_grad()
        loss(weight).backward()
        step()
    assert weight.tolist() == [0.25] * 3
