import random

import pytest
import torch
from torch.testing import assert_close

from lowland.inductor import products

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="the CUDA back end uses cuBLAS")


@pytest.fixture(autouse=True)
def launches(monkeypatch):
    """Whatever the processor and its number of cores."""
    launched = []
    monkeypatch.setattr(products, "_outruns_blas", lambda: True)
    monkeypatch.setattr(products.runtime, "thread_count", lambda: 1)
    monkeypatch.setattr(products._multiply, "pre_run_hooks", [lambda *arguments, **keywords: launched.append(1)])
    return launched


def test_any_shape_and_layout(launches):
    chance = random.Random(2)

    def matrix(rows, columns):
        wide = torch.randint(-4, 5, (rows, columns + chance.choice((0, 3))), device="npu").float()[:, :columns]
        return chance.choice((wide, wide.t().contiguous().t(), wide[:1].expand(rows, columns)))

    for _ in range(60):
        rows, columns, depth = (chance.choice((0, 1, *[120, 128, 250, 256] * 4)) for _ in range(3))
        x, y, out = matrix(rows, depth), matrix(depth, columns), torch.empty(rows, columns, device="npu")
        bias = chance.choice((matrix(1, columns)[0], matrix(rows, columns), matrix(rows, 1)))
        scales = chance.choice(({}, {}, {"alpha": 2}, {"beta": 0}))
        products.mm(x, y, out=out)
        assert torch.equal(out, x @ y)
        products.addmm(bias, x, y, out=out, **scales)
        assert torch.equal(out, torch.addmm(bias, x, y, **scales))
    assert 20 < len(launches) < 120


def test_a_graph_uses_it(launches):
    layer, x = torch.nn.Linear(128, 256).npu(), torch.randn(250, 128, device="npu")
    assert_close(torch.compile(layer)(x), layer(x), rtol=1e-4, atol=1e-4)
    assert launches == [1]
