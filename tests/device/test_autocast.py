import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast(dtype):
    x, layer = torch.randn(4, 4, device="npu"), torch.nn.Linear(4, 4).npu()
    with torch.autocast("npu", dtype=dtype):
        y = layer(x)
        assert y.dtype == y.relu().dtype == y.sum(dtype=dtype).dtype == y.softmax(0, dtype=dtype).dtype == dtype
        assert y.softmax(0).dtype == torch.dot(x[0], y[0]).dtype == torch.float32
        assert (x.double() @ x.double()).dtype == torch.float64 and (x.cpu() @ x.cpu()).dtype == torch.float32
    y.sum().backward()
    assert_close(layer.weight.grad, x.sum(0).expand(4, 4), atol=0.1, rtol=0.02)


def test_the_scaler_skips_a_step_that_overflows():
    weight = torch.ones(1, device="npu", requires_grad=True)
    optimiser, scaler = torch.optim.SGD([weight], lr=0.5), torch.npu.amp.GradScaler(init_scale=4)
    for factor in (float("inf"), 1.0):
        optimiser.zero_grad()
        scaler.scale(weight.sum() * factor).backward()
        scaler.step(optimiser)
        scaler.update()
    assert (weight.item(), scaler.get_scale()) == (0.5, 2)


def test_the_table_is_ascends():
    x = torch.ones(1, 1, 4, 4, dtype=torch.bfloat16, device="npu")
    with torch.autocast("npu", torch.bfloat16):
        untouched = F.rms_norm(x, (4,)), F.interpolate(x, scale_factor=2), x.mean(), torch.addcmul(x, x, x)
        widened = F.layer_norm(x, (4,)), x.exp(), x**2, x.sum(), x.norm(), torch.addcmul(x, x, x.float())
        narrowed = torch.einsum("...ij,...jk", x.float(), x), F.conv2d(x.float(), x)
        with pytest.raises(RuntimeError, match="unsafe to autocast"):
            F.binary_cross_entropy(x, x)
    assert {each.dtype for each in (*untouched, *narrowed)} == {torch.bfloat16}
    assert {each.dtype for each in widened} == {torch.float32}


def test_the_backings_autocast_leaves_npu_alone(backing):
    x = torch.ones(1, 1, 4, 4, device="npu")
    with torch.autocast(backing.type, torch.bfloat16):
        assert F.conv2d(x, x).dtype == torch._trilinear(x, x, x, [], [], [], [0]).dtype == torch.float32


def test_a_weight_is_cast_once():
    weight, x, casts = torch.ones(2, 2, device="npu", requires_grad=True), torch.ones(2, 2).half().npu(), []

    class Counting(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
            casts.append(operator is torch.ops.aten._to_copy.default)
            return operator(*arguments, **keywords or {})

    with Counting(), torch.autocast("npu"):
        y = x @ weight @ weight @ weight
    assert sum(casts) == 1
    y.sum().backward()
    assert weight.grad.tolist() == [[24, 24], [24, 24]]


def test_a_kept_cast_is_never_stale():
    weight, x = torch.ones(1, 1, device="npu", requires_grad=True), torch.ones(1, 1, device="npu")
    optimiser, seen = torch.optim.SGD([weight], lr=1), []
    with torch.autocast("npu"):
        for _ in range(3):
            with torch.no_grad():
                seen.append((x @ weight).item())
            (x @ weight).sum().backward()
            optimiser.step()
            optimiser.zero_grad()
    assert seen == [1, 0, -1]
