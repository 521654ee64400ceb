"""A tracer either records all of an operator's work, or raises."""

import pytest
import torch
import torch_npu
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from .samples import SAMPLES

ON_ROWS = ["npu_add_rms_norm", "npu_apply_rotary_pos_emb", "npu_rms_norm", "npu_rotary_mul", "npu_swiglu"]
TRACERS = {
    "make_fx": lambda function, inputs: make_fx(function)(*inputs),
    "fake": lambda function, inputs: make_fx(function, tracing_mode="fake")(*inputs),
}
if hasattr(torch.jit, "trace"):  # until PyTorch 2.16
    TRACERS["jit"] = lambda function, inputs: torch.jit.trace(function, inputs, check_trace=False)


def flattened(name, seed):
    """The operator as a function of its tensors alone, which gives its results and those; and a sample of them."""
    torch.manual_seed(seed)
    leaves, structure = tree_flatten(SAMPLES[name]())

    def function(*tensors):
        given = iter(tensors)
        arguments = tree_unflatten([next(given) if torch.is_tensor(each) else each for each in leaves], structure)
        results = tree_leaves(getattr(torch_npu, name)(**arguments))
        return tuple(filter(torch.is_tensor, (*results, *tensors)))

    return function, tuple(filter(torch.is_tensor, leaves))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_graph_is_right_for_other_values(tracer, name):
    function, inputs = flattened(name, seed=0)
    try:
        graph = TRACERS[tracer](function, inputs)
    except (RuntimeError, TypeError):
        assert name not in ON_ROWS
    else:
        assert_close(graph(*flattened(name, seed=1)[1]), function(*flattened(name, seed=1)[1]))


def test_a_refusal_names_the_operator():
    with FakeTensorMode(), pytest.raises(NotImplementedError, match="^npu_dynamic_quant: tracing is not supported"):
        torch_npu.npu_dynamic_quant(torch.ones(2, 8, device="npu"))


@pytest.mark.parametrize("spelling", [torch_npu, torch.ops.npu], ids=["torch_npu", "torch.ops"])
def test_torch_compile_runs_a_kernel_between_its_graphs(spelling):
    def layer(x, weight):
        codes, scales = spelling.npu_dynamic_quant(x * 2)
        return spelling.npu_quant_matmul(codes, weight, scales[:1], output_dtype=torch.float32) + 1

    compiled, weight = torch.compile(layer, backend="eager"), torch.randint(-9, 9, (8, 4), dtype=torch.int8).npu()
    for x in torch.randn(2, 3, 8, device="npu"):
        assert_close(compiled(x, weight), layer(x, weight))


@pytest.mark.parametrize("spelling", [torch_npu, torch.ops.npu], ids=["torch_npu", "torch.ops"])
@pytest.mark.parametrize("name, is_one_graph", [("npu_dynamic_quant", False), ("npu_swiglu", True)])
def test_torch_compile_keeps_the_sign_of_a_negated_view(spelling, name, is_one_graph):
    torch._dynamo.reset()
    x, function = torch.rand(2, 8, device="npu"), getattr(spelling, name)
    compiled = torch.compile(lambda x: function(x), backend="eager", fullgraph=is_one_graph)
    assert_close(compiled(torch._neg_view(-x)), function(x))
