"""A backward pass through an operator gives the right gradient or raises, and autocast changes neither pass."""

import pytest
import torch
import torch_npu
from torch.autograd import forward_ad
from torch.testing import assert_close

from .definitions import CONSTANTS, DEFINITIONS, STATISTICS
from .samples import CALLS, SPANNING, Flat, floats

pytestmark = pytest.mark.usefixtures("lone_rank")

DIFFERENTIABLE = list(DEFINITIONS)
BACKWARD_ONLY = [call for call in DEFINITIONS if "grouped" in call or call in SPANNING]


def losses(flat, tensors):
    """One for each result that is a float."""
    results = flat(*[each.clone() for each in tensors])
    return [
        (each.float().nan_to_num(0, 0, 0).flatten() * torch.arange(each.numel(), device="npu").cos()).sum()
        for at, each in enumerate(results)
        if each.is_floating_point() and at not in STATISTICS.get(flat.name, ())
    ]


def with_one(flat, at, tensor):
    return [*flat.tensors[:at], tensor, *flat.tensors[at + 1 :]]


def float_inputs(flat):
    return [(at, each) for at, each in enumerate(flat.tensors) if each.is_floating_point()]


def slopes(flat, at, direction, step=1e-3):
    ahead, behind = (losses(flat, with_one(flat, at, flat.tensors[at] + each * direction)) for each in (step, -step))
    return [(first - second).item() / (2 * step) for first, second in zip(ahead, behind, strict=True)]


@pytest.mark.parametrize("call", CALLS)
def test_a_gradient_is_right_or_refused(call):
    flat = Flat(call)
    for at, tensor in float_inputs(flat):
        leaf, direction = tensor.clone().requires_grad_(), torch.rand_like(tensor)
        for loss, expected in zip(losses(flat, with_one(flat, at, leaf)), slopes(flat, at, direction), strict=True):
            try:  # With the residual, a result that passed its input by would go unnoticed.
                (gradient,) = torch.autograd.grad(loss + leaf.sum(), leaf, retain_graph=True)
            except NotImplementedError as error:
                assert call not in DIFFERENTIABLE or (call, flat.names[at]) in CONSTANTS
                assert f"{flat.name}: a gradient is not" in str(error)
            else:
                found = ((gradient - 1) * direction).sum().item()
                assert found == pytest.approx(expected, rel=0.02, abs=0.01), flat.names[at]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("call", CALLS)
def test_a_forward_mode_gradient_is_right_or_refused(call):
    flat = Flat(call)
    for at, tensor in float_inputs(flat):
        direction = torch.rand_like(tensor)
        try:
            with forward_ad.dual_level():
                duals = losses(flat, with_one(flat, at, forward_ad.make_dual(tensor, direction)))
                found = [float(forward_ad.unpack_dual(each).tangent or 0) for each in duals]
        except NotImplementedError as error:
            assert (
                call not in DIFFERENTIABLE or call in BACKWARD_ONLY or (call, flat.names[at]) in CONSTANTS
            ) and "forward-mode" in str(error)
        else:
            assert found == pytest.approx(slopes(flat, at, direction), rel=0.02, abs=0.01), flat.names[at]


def test_a_result_that_refuses_its_gradient_can_be_changed_in_place():
    flat = Flat("npu_weight_quant_batchmatmul:floats")
    (result,) = flat(*[each.requires_grad_(each.is_floating_point()) for each in flat.tensors])
    with pytest.raises(NotImplementedError, match="npu_weight_quant_batchmatmul: a gradient"):
        result.mul_(2).sum().backward()


def test_a_leaf_is_written_only_without_grad():
    total = torch.zeros(4, 5, device="npu", requires_grad=True)
    with pytest.raises(ValueError, match="C is written to, but is a leaf"):
        torch_npu._npu_matmul_add_fp32(floats(3, 4), floats(3, 5), total)
    assert not total.any()
    with torch.no_grad():
        torch_npu._npu_matmul_add_fp32(floats(3, 4), floats(3, 5), total)
    assert total.all()


def autocasts(enabled=True):
    return [torch.autocast(kind, torch.bfloat16, enabled) for kind in ("npu", "cpu")]


def both_passes(function, tensors, is_differentiable, enabled):
    leaves = [each.clone().requires_grad_(is_differentiable and each.is_floating_point()) for each in tensors]
    on_npu, on_cpu = autocasts(enabled)
    with on_npu, on_cpu:
        results = function(*[each.clone() for each in leaves])
        if tracked := [each for each in results if each.requires_grad]:
            torch.autograd.backward(tracked, [each.detach().nan_to_num(0, 0, 0) for each in tracked])
    found = [*results, *(each.grad for each in leaves if each.grad is not None)]
    return [each.detach().flatten().view(torch.uint8) for each in found]


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("spelling", [torch_npu, torch.ops.npu], ids=["torch_npu", "torch.ops"])
def test_autocast_changes_no_bit(spelling, call):
    flat = Flat(call, spelling)
    for is_differentiable in {False, call in DIFFERENTIABLE and call not in dict(CONSTANTS)}:
        assert_close(*(both_passes(flat, flat.tensors, is_differentiable, enabled) for enabled in (True, False)))


@pytest.mark.parametrize("way", ["plain", "recomputed", "compiled"])
def test_autocast_changes_no_bit_of_attention_in_halves(way, request):
    def attend(*operands):
        return torch_npu.npu_fusion_attention(*operands, 4, "BNSD", scale=0.25)[:1]

    torch.manual_seed(0)
    length = 1100 if way == "recomputed" else 16  # a long one is taken in runs, under checkpoints
    tensors = [(torch.randn(1, 4, length, 16) * 4).to("npu", torch.bfloat16) for _ in range(3)]
    function = torch.compile(attend, backend="aot_eager", fullgraph=True) if way == "compiled" else attend
    torch.use_deterministic_algorithms(True)  # or a GPU sums the queries' gradient in any order
    request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
    assert_close(*(both_passes(function, tensors, True, enabled) for enabled in (True, False)))


def test_a_product_has_a_second_derivative():
    operands = [torch.randn(1, 2, 3, 4, dtype=torch.float64, device="npu", requires_grad=True) for _ in range(3)]
    assert torch.autograd.gradgradcheck(lambda *each: torch_npu.npu_fusion_attention(*each, 2, "BNSD")[0], operands)
