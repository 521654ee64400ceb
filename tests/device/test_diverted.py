"""Operators that have a kernel of lowland's own for some dtypes."""

import random

import pytest
import torch
from torch.testing import assert_close

from lowland.device import half_products


def test_bools_subtract():
    left, right = torch.tensor([[0, 0, 1, 1], [0, 1, 0, 1]], dtype=torch.bool, device="npu")
    expected = [False, True, True, False]
    assert (left - right).tolist() == expected and (left - right).is_npu
    assert torch.sub(left, right, out=torch.empty(0, dtype=torch.bool, device="npu")).tolist() == expected
    assert left.clone().sub_(right).tolist() == expected
    assert (left - True).tolist() == [True, True, False, False]
    assert (left.int() - right.int()).tolist() == [0, -1, 1, 0]
    with pytest.raises(RuntimeError, match="bool tensor"):
        left - right.float()


def test_integers_are_counted():
    counts = torch.histc(torch.tensor([0, 3, 3, 1, 9], dtype=torch.int32, device="npu"), bins=4, min=0, max=3)
    assert counts.dtype is torch.int32 and counts.tolist() == [1, 1, 0, 2]
    with pytest.raises(RuntimeError, match="a count of 300 does not fit"):
        torch.histc(torch.zeros(300, dtype=torch.uint8, device="npu"), bins=1)


def test_float32_is_compared_with_float64_exactly():
    single = torch.tensor([float("inf"), 1, 1], device="npu")
    double = torch.tensor([1e300, 1 + 1e-9, 1], dtype=torch.float64, device="npu")
    assert torch.isclose(single, double, 0, 0).tolist() == [False, False, True]


def test_a_number_that_does_not_fit_is_refused():
    x = torch.ones(1, dtype=torch.int8, device="npu")
    for store in (lambda: torch.where(x == 0, x, 1000), lambda: x.__setitem__(0, 1000)):
        with pytest.raises(RuntimeError, match="without overflow"):
            store()


@pytest.mark.parametrize("seed", range(24))
def test_half_products_round_once(seed, monkeypatch):
    """Small integers sum exactly in float32, so any second rounding shows."""
    for name, step in (("_ROWS", 16), ("_COLUMNS", 24), ("_DEPTH", 40)):
        monkeypatch.setattr(half_products, name, step)
    choose, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    dtype, name = choose.choice([torch.float16, torch.bfloat16]), half_products.OPERATORS[seed % 10]
    batch = [choose.randint(1, 3)] if name.startswith("b") else []
    rows, depth, columns = choose.randint(20, 50), choose.randint(60, 130), choose.randint(30, 60)

    def draw(*shape):
        values = torch.randint(-20, 21, shape, generator=generator).to(dtype)
        return values.mT.contiguous().mT if len(shape) > 1 and choose.random() < 0.5 else values

    tensors, options = [draw(*batch, rows, depth), draw(*batch, depth, columns)], {}
    if "add" in name:
        tensors.insert(0, draw(*batch, rows, columns) if name.endswith("_") or seed % 3 else draw(columns))
        options = {"beta": choose.choice([0, 1, 2]), "alpha": choose.choice([1, -0.5])}
    packet, _, form = name.partition(".")
    expected = getattr(torch, packet.rstrip("_"))(*[each.double() for each in tensors], **options).to(dtype)
    operator = getattr(getattr(torch.ops.aten, packet), form or "default")

    def on(device):
        out = {"out": torch.empty(0, dtype=dtype, device=device)} if form else {}
        return [each.clone().to(device) for each in tensors], options | out

    arguments, keywords = on("cpu")
    assert torch.equal(half_products.product(operator, *arguments, **keywords), expected)
    arguments, keywords = on("npu")
    result = operator(*arguments, **keywords)
    assert result.is_npu and (result is keywords.get("out", result))
    assert_close(result.cpu(), expected, rtol=0.02, atol=16)  # a GPU may round partial sums


def test_half_linear_trains_and_reports_mistakes():
    layer, x = torch.nn.Linear(64, 48).bfloat16().npu(), torch.randn(40, 64).bfloat16().npu()
    with torch.autocast("cpu", dtype=torch.float16):
        layer(x).sum().backward()
    assert_close(layer.weight.grad, x.float().sum(0).expand(48, 64).bfloat16())
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        x @ x
    with pytest.raises(RuntimeError, match="dtype"):
        x @ x.T.float()
