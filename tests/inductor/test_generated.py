"""Kernels that Inductor writes."""

import copy
import random

import pytest
import torch
import torch.nn.functional as F
import triton
from torch._inductor.utils import run_and_get_code
from torch.testing import assert_close

DEVICES = ["npu", "cpu", *(["cuda"] if torch.cuda.is_available() else [])]


def compiled(function, **settings):
    return torch.compile(function, fullgraph=True, options={"cpu_backend": "triton"}, **settings)


def test_one_back_end_is_active():
    assert [name for name, each in triton.backends.backends.items() if each.driver.is_active()] == ["ascend"]


@pytest.mark.parametrize("device", DEVICES)
def test_kernels_are_generated(device):
    x = torch.randn(9, 100, device=device)
    result, (code,) = run_and_get_code(compiled(lambda x: x.softmax(1) * 2), x)
    assert "@triton.jit" in code
    assert_close(result, x.softmax(1) * 2)


@pytest.mark.needs("g++")
def test_cpu_tensors_keep_cpp_beside_npu_tensors():
    def work(x, y):
        return (x.sin().npu() + y).cos().cpu() + x

    x, y = torch.randn(50), torch.randn(50, device="npu")
    result, (code,) = run_and_get_code(torch.compile(work), x, y)
    assert "cpp_fused" in code and "triton_poi" in code
    assert_close(result, work(x, y))


def test_training_on_another_device_than_the_current():
    layers = torch.nn.Embedding(50, 48), torch.nn.Linear(48, 48), torch.nn.GELU(), torch.nn.LayerNorm(48)
    model = torch.nn.Sequential(*layers).npu(1)
    twin, tokens = copy.deepcopy(model), torch.randint(48, (300,), device="npu:1")
    losses = [F.cross_entropy(each(tokens), tokens.flip(0)) for each in (compiled(model), twin)]
    for loss in losses:
        loss.backward()
    assert_close(*losses)
    assert_close(*([each.grad for each in one.parameters()] for one in (model, twin)))
    assert torch.npu.current_device() == 0


def reductions(x):
    along = [(x.sum(axis), x.amax(axis), *x.min(axis), x.argmax(axis), *torch.var_mean(x, axis)) for axis in (0, 1)]
    return along, x.cumsum(1), x.t().contiguous() + 1, (x > 2).any(1), x.isnan().sum()


@pytest.mark.parametrize("dynamic", [False, True])
def test_reductions_of_any_shape(dynamic):
    chance, function = random.Random(1), compiled(reductions, dynamic=dynamic)
    torch.manual_seed(1)
    shapes = [(chance.randint(20, 300), chance.randint(20, 3000)) for _ in range(8)] if dynamic else [(130, 77)]
    for shape in shapes:
        x = torch.randn(shape, dtype=torch.float64).round(decimals=1)  # which makes ties
        x[3, 5] = x[3, 9] = float("nan")
        x[4], x[7, 11] = 0.3, float("-inf")
        found, expected = function(x.npu()), reductions(x)
        for each in (*found[0], *expected[0]):  # PyTorch's mean of a row with an infinity depends on its place
            each[-1].nan_to_num_(0, 0, 0)
        assert_close(found, expected, equal_nan=True, check_device=False)


def test_a_long_sum_and_scan():
    x = torch.rand(300_007, device="npu")
    assert_close(compiled(lambda x: (x.sum(), x.cumsum(0)))(x), (x.sum(), x.cumsum(0)), rtol=1e-4, atol=1e-4)


def test_ascends_dialect_stays_out(run_program):
    run_program("""
        import torch, torch_npu
        x = torch.tensor([True, False, True], device="npu")
        assert torch.compile(lambda x: (x + x).int() * 2)(x).tolist() == [2, 0, 2]
        import triton
        from torch._inductor.codecache import PyCodeCache
        from lowland.language.dialects import UPSTREAM
        tuners = [each for one in PyCodeCache.modules for each in vars(one).values() if hasattr(each, "launchers")]
        assert {result.kernel.kernel._dialect for each in tuners for result in each.compile_results} == {UPSTREAM}
    """)


def test_random_numbers_follow_the_seed():
    function, x = compiled(lambda x: F.dropout(x, 0.25)), torch.ones(20000, device="npu")
    torch.manual_seed(3)
    first, second = function(x), function(x)
    torch.manual_seed(3)
    assert torch.equal(function(x), first) and not torch.equal(first, second)
    assert abs((first == 0).float().mean() - 0.25) < 0.02


def test_an_index_out_of_range_is_an_error():
    if torch.cuda.is_available():
        pytest.skip("it would end the CUDA context")
    with pytest.raises(Exception, match="index out of bounds"):
        compiled(lambda x, at: x[at] + 1)(torch.ones(5, device="npu"), torch.tensor([1, 5], device="npu"))


def test_without_lowlands_triton_a_graph_runs_as_it_is(run_program):
    program = """
        import warnings, torch, lowland.device
        lowland.device.register()
        with warnings.catch_warnings(record=True) as caught:
            print(torch.compile(lambda x: x + 1)(torch.ones(1, device="npu")).item())
        print(sum("operator by operator" in str(each.message) for each in caught))
    """
    assert run_program(program, plain=True).split() == ["2.0", "1"]


def test_an_axis_of_one_element_is_added_once():
    x, at = torch.ones(1, device="npu"), torch.zeros(1, dtype=torch.int64, device="npu")
    assert compiled(lambda x: x.index_add(0, at, x * 2))(x).item() == 3


@torch.library.custom_op("lowland_tests::in_columns", mutates_args=())
def in_columns(x: torch.Tensor) -> torch.Tensor:
    return x.t().contiguous().t()


in_columns.register_fake(lambda x: torch.empty_like(x))


def test_results_are_read_by_their_own_strides():
    def work(image, weight, x):
        features = F.conv2d(image, weight).relu()
        return features, torch.view_as_real(torch.fft.rfft(image, dim=1)) + 1, in_columns(x) + 1

    image = torch.randn(2, 4, 9, 9, device="npu").to(memory_format=torch.channels_last)
    inputs = image, torch.randn(8, 4, 3, 3, device="npu"), torch.randn(3, 5, device="npu")
    assert_close(compiled(work)(*inputs), work(*inputs), rtol=1e-2, atol=1e-2)


def test_a_dtype_that_triton_cannot_name():
    x = torch.arange(120, 130, dtype=torch.uint8, device="npu")
    scales = compiled(lambda x: (x + 1).view(torch.float8_e8m0fnu))(x)
    assert torch.equal(scales.view(torch.uint8), x + 1)


def test_attention_with_its_gradient():
    def attend(x):
        return F.scaled_dot_product_attention(x, x, x, is_causal=True)

    x = torch.randn(2, 2, 16, 8, device="npu", requires_grad=True)
    results = compiled(attend)(x), attend(x)
    assert_close(*([each, torch.autograd.grad(each.sum(), x)] for each in results), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("has_mask", [False, True])
def test_attention_stays_one_operator_where_its_kernel_is_chosen_late(has_mask, monkeypatch, request):
    from torch._inductor.utils import run_and_get_code

    from lowland.inductor import attention

    # As on a GPU.
    monkeypatch.setitem(attention._ATTENTION.py_kernels, torch._C.DispatchKey.AutogradPrivateUse1, attention._traced)
    attention._ATTENTION._dispatch_cache.clear()
    request.addfinalizer(attention._ATTENTION._dispatch_cache.clear)
    inputs = [torch.randn(2, 5, heads, 8, device="npu", requires_grad=True) for heads in (4, 2, 2)]
    options = {"attn_mask": torch.ones(5, 5, device="npu").tril().bool()} if has_mask else {"is_causal": True}

    def attend(*inputs):
        heads = (each.transpose(1, 2) * 2 for each in inputs)
        return torch.nn.functional.scaled_dot_product_attention(*heads, **options, enable_gqa=True).sin()

    def step(function):
        result = function(*inputs)
        return result, torch.autograd.grad(result.sum(), inputs)

    found, (forward, backward) = run_and_get_code(step, torch.compile(attend, fullgraph=True))
    assert "lowland.attention.default(" in forward and "lowland.attention_backward.default(" in backward
    torch.testing.assert_close(found, step(attend), rtol=1e-4, atol=1e-4)


def test_operators_whose_fake_results_depend_on_the_device():
    def work(x, ones):
        normed = torch.native_batch_norm(x, ones, ones, ones, ones, False, 0.1, 1e-5)
        return *normed, *torch.geqrf(x + 1), *torch.histogram(x.flatten(), 4)

    inputs = torch.randn(5, 3, device="npu"), torch.ones(3, device="npu")
    torch.testing.assert_close(torch.compile(work, fullgraph=True)(*inputs), work(*inputs))
