"""What a launch or a setting asks for is either done or refused."""

import random
import warnings

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode

from lowland.jit.environment import warn_once


@triton.jit
def double(x, y, enable_bias: tl.constexpr = False):
    at = tl.arange(0, 4)
    tl.store(y + at, 2 * tl.load(x + at) + enable_bias)


@pytest.mark.parametrize("keyword", ["enable_bais", "disable_all", "optimize_more", "num_wraps"])
def test_a_misspelt_keyword(keyword):
    with pytest.raises(KeyError, match=keyword):
        double[(1,)](np.ones(4), np.ones(4), **{keyword: 1})


@pytest.mark.parametrize("option", [{"num_warps": 0}, {"num_warps": 2.5}, {"num_ctas": -1}, {"num_stages": "2"}])
def test_an_option_out_of_range(option):
    with pytest.raises(ValueError, match="expected a whole number"):
        double[(1,)](np.ones(4), np.ones(4), **option)


@pytest.mark.parametrize("name", [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)])
def test_an_annotated_integer_arrives_whole_or_is_refused(name):
    @triton.jit
    def put(out, number: getattr(tl, name)):
        tl.store(out, number)

    draw, out, limits = random.Random(name), np.zeros(1, name), np.iinfo(name)
    numbers = [edge + step for edge in (limits.min, limits.max) for step in (-1, 0, 1)]
    for number in numbers + [draw.choice([-1, 1]) * draw.getrandbits(draw.randrange(1, 66)) for _ in range(200)]:
        if limits.min <= number <= limits.max:
            put[(1,)](out, number)
            assert int(out[0]) == number
        else:
            with pytest.raises(OverflowError, match="does not fit"):
                put[(1,)](out, number)


def test_an_integer_too_large_for_a_float():
    @triton.jit
    def put(out, number: tl.float16):
        tl.store(out, number)

    with pytest.raises(OverflowError, match="does not fit f16"):
        put[(1,)](np.zeros(1), 70_000)


def freed_view(device, dtype, left=0):
    whole = torch.ones(4096, device=device, dtype=dtype)
    view = whole[64:68]
    whole.untyped_storage().resize_(left)
    return view


def fake_view():
    with FakeTensorMode():
        return torch.ones(1 << 30)[1 << 29 :]


@pytest.mark.parametrize(
    "make",
    [
        lambda: freed_view("cpu", torch.float64),
        lambda: freed_view("npu", torch.int8),
        lambda: freed_view("npu", torch.int8, left=67),
        lambda: freed_view("cpu", torch.float32, left=8),
        lambda: triton.reinterpret(freed_view("cpu", torch.int16), tl.float16),
        fake_view,
    ],
    ids=["freed", "freed on npu", "cut short on npu", "cut short", "reinterpreted", "fake"],
)
@pytest.mark.filterwarnings("ignore:Accessing the data pointer")
def test_a_view_of_a_tensor_without_memory(make):
    view = make()
    with pytest.raises(ValueError, match="double uses `y`, a tensor that has elements but no memory"):
        double[(1,)](torch.ones(4, device=view.device), view)


def launching(x):
    y = torch.zeros_like(x)
    double[(1,)](x, y)
    return y


@torch.library.custom_op("lowland_tests::doubled", mutates_args=())
def as_operator(x: torch.Tensor) -> torch.Tensor:
    return launching(x)


class AsFunction(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return launching(x)


TRACERS = {
    "make_fx": lambda function, x: make_fx(function)(x),
    "pre_dispatch": lambda function, x: make_fx(function, pre_dispatch=True)(x),
}
if hasattr(torch.jit, "trace"):  # until PyTorch 2.16
    TRACERS["jit.trace"] = lambda function, x: torch.jit.trace(function, x, check_trace=False)


@pytest.mark.parametrize("device", ["cpu", "npu"])
@pytest.mark.parametrize("tracer", TRACERS)
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_tracer_records_a_launch_or_raises(tracer, device):
    if tracer == "jit.trace" and not hasattr(torch.jit, "trace"):
        pytest.skip("this PyTorch has no torch.jit.trace")
    x = torch.ones(4, device=device)
    launching(x)
    with pytest.raises(NotImplementedError, match="cannot see the launch of double"):
        TRACERS[tracer](launching, x)
    assert TRACERS[tracer](lambda x: as_operator(x), x)(x + 2).tolist() == [6] * 4
    if tracer == "jit.trace":
        assert TRACERS[tracer](lambda x: AsFunction.apply(x), x)(x + 2).tolist() == [6] * 4
    else:
        with pytest.raises(NotImplementedError, match="cannot see"):
            TRACERS[tracer](lambda x: AsFunction.apply(x), x)


def test_a_mode_that_makes_no_graph_lets_a_launch_run():
    with FlopCounterMode(display=False):
        assert launching(torch.ones(4)).tolist() == [2] * 4


@pytest.fixture
def compile_with(monkeypatch):
    def compile_with(variable, value):
        monkeypatch.setenv(variable, value)
        warn_once.cache_clear()
        tuned = triton.autotune([triton.Config({}), triton.Config({"enable_bias": True})], key=[])(
            triton.jit(double.fn)
        )
        return tuned[(1,)](np.ones(4), np.ones(4))

    return compile_with


@pytest.mark.parametrize(
    "variable",
    """TRITON_DEBUG LOWLAND_LOWERING LOWLAND_LINES LOWLAND_ISA LOWLAND_CACHE_SIZE LOWLAND_AUTOTUNE_SECONDS
    TRITON_CACHE_AUTOTUNING TRITON_PRINT_AUTOTUNING TRITON_INTERPRET""".split(),
)
def test_a_setting_with_an_unknown_value(compile_with, monkeypatch, tmp_path, variable):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    with pytest.raises(ValueError, match=f"{variable} is 'maybe'; expected"):
        compile_with(variable, "maybe")


def test_a_setting_is_read_as_people_type_it(compile_with, capsys):
    assert compile_with("TRITON_DEBUG", " True\r").metadata.debug
    assert compile_with("LOWLAND_LOWERING", "Plain ").options.lowering == "plain"
    compile_with("LOWLAND_DUMP", "yes")
    assert ".ttir ====" in capsys.readouterr().err
    with warnings.catch_warnings(action="error"):
        compile_with("LOWLAND_ISA", " Portable")


@pytest.mark.parametrize(
    ("variable", "value", "words"),
    [("TRITON_INTERPRET", "1", "no interpreter"), ("TRITON_CACHE_DIR", "/dev/null/cache", "kernels are not cached")],
)
def test_a_setting_that_cannot_be_obeyed_says_so(compile_with, variable, value, words):
    with pytest.warns(RuntimeWarning, match=words):
        compile_with(variable, value)
