"""Every operator of torch_npu, captured on other values than it is replayed on."""

import pytest
import torch

from tests.ops.conftest import lone_rank  # noqa: F401
from tests.ops.samples import CALLS, Flat


@pytest.mark.parametrize("call", CALLS)
def test_a_replay_equals_a_call(call, captured, lone_rank):  # noqa: F811
    operator = Flat(call)
    torch.npu.manual_seed(0)
    expected = operator(*(each.clone() for each in operator.tensors))
    inputs = [torch.zeros_like(each) if each.is_npu else each for each in operator.tensors]
    graph, results = captured(lambda: operator(*inputs))
    for place, values in zip(inputs, operator.tensors, strict=True):
        place.copy_(values)
    torch.npu.manual_seed(0)
    graph.replay()
    torch.testing.assert_close(results, expected, equal_nan=True)
