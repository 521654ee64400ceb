"""A tracer records all of an operator's work, or raises."""

import pytest
import torch
import torch_npu
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from lowland.ops.declaration import DECLARED

from .samples import SAMPLES, SPANNING

OPAQUE = [name for name, each in DECLARED.items() if each.steps and name not in SPANNING]  # those need a group
TRACERS = {
    "make_fx": lambda function, inputs: make_fx(function)(*inputs),
    "fake": lambda function, inputs: make_fx(function, tracing_mode="fake")(*inputs),
}
if hasattr(torch.jit, "trace"):  # until PyTorch 2.16
    TRACERS["jit"] = lambda function, inputs: torch.jit.trace(function, inputs, check_trace=False)


def sample(name):
    """Its caches get a page of 3 slots, so that their shape alone tells their layout."""
    arguments = SAMPLES[name]()
    caches = {key: each for key, each in arguments.items() if key in ("key_cache", "value_cache")}
    return arguments | {key: torch.cat((each, each[:, :1]), 1) for key, each in caches.items()}


def flattened(name, seed):
    """The operator as a function of its tensors alone, which gives its results and those; and a sample of them."""
    torch.manual_seed(seed)
    leaves, structure = tree_flatten(sample(name))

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
        assert tracer == "jit" and name not in ("npu_rms_norm", "npu_rotary_mul", "npu_swiglu", "npu_dynamic_quant")
    else:
        assert_close(graph(*flattened(name, seed=1)[1]), function(*flattened(name, seed=1)[1]))


@pytest.mark.parametrize("name", OPAQUE)
def test_a_fake_kernel_agrees_with_the_real_one(name):
    checks = "test_schema", "test_faketensor"
    torch.library.opcheck(getattr(torch.ops.npu, name).default, (), sample(name), test_utils=checks)


@pytest.mark.parametrize("name", [*OPAQUE, "npu_kv_rmsnorm_rope_cache", "npu_moe_init_routing_v2"])
def test_torch_compile_makes_one_graph(name):
    torch._dynamo.reset()
    function, inputs = flattened(name, seed=0)
    found = torch.compile(function, fullgraph=True, backend="aot_eager")(*inputs)
    assert_close(found, function(*flattened(name, seed=0)[1]))


def test_the_number_of_rows_stays_dynamic():
    class Layer(torch.nn.Module):
        def forward(self, x, weight, scale):
            codes, scales = torch_npu.npu_dynamic_quant(x)
            return torch_npu.npu_quant_matmul(codes, weight, scale, pertoken_scale=scales, output_dtype=torch.float16)

    weights = torch.randint(-9, 9, (8, 4), dtype=torch.int8).npu(), torch.rand(4, device="npu")
    shapes = {0: torch.export.Dim("rows", min=2)}, None, None
    program = torch.export.export(Layer(), (torch.randn(5, 8, device="npu"), *weights), dynamic_shapes=shapes)
    assert "npu.npu_dynamic_quant" in program.graph_module.code
    x = torch.randn(11, 8, device="npu")
    assert_close(program.module()(x, *weights), Layer()(x, *weights))


def test_a_cache_whose_layout_only_its_tag_tells_ends_the_graph():
    def scatter(tokens, cache, slots):
        torch_npu.npu_scatter_pa_kv_cache(tokens, tokens, cache, cache.clone(), slots)
        return cache

    def inputs():
        cache = torch_npu.npu_format_cast(torch.zeros(4, 2, 2, 4, device="npu"), 29)
        return torch.arange(8.0, device="npu").view(1, 2, 4), cache, torch.tensor([1], device="npu")

    with pytest.raises(NotImplementedError, match="^npu_scatter_pa_kv_cache: tracing is not supported"):
        make_fx(scatter, tracing_mode="fake")(*inputs())
    assert_close(torch.compile(scatter, backend="aot_eager")(*inputs()), scatter(*inputs()))


@pytest.mark.parametrize("spelling", [torch_npu, torch.ops.npu], ids=["torch_npu", "torch.ops"])
def test_torch_compile_takes_either_spelling(spelling):
    def layer(x, weight):
        codes, scales = spelling.npu_dynamic_quant(x * 2)
        return spelling.npu_quant_matmul(codes, weight, scales[:1], output_dtype=torch.float32) + 1

    compiled, weight = torch.compile(layer, fullgraph=True), torch.randint(-9, 9, (8, 4), dtype=torch.int8).npu()
    for x in torch.randn(2, 3, 8, device="npu"):
        assert_close(compiled(x, weight), layer(x, weight))


@pytest.mark.parametrize("spelling", [torch_npu, torch.ops.npu], ids=["torch_npu", "torch.ops"])
@pytest.mark.parametrize("name", ["npu_dynamic_quant", "npu_swiglu"])
def test_torch_compile_keeps_the_sign_of_a_negated_view(spelling, name):
    torch._dynamo.reset()
    x, function = torch.rand(2, 8, device="npu"), getattr(spelling, name)
    compiled = torch.compile(lambda x: function(x), backend="eager", fullgraph=True)
    assert_close(compiled(torch._neg_view(-x)), function(x))
