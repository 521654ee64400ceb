"""Users' kernels inside graphs."""

import pytest
import torch
import triton
import triton.language as tl
import triton.language.extra.cann.extension as al
from torch._inductor.utils import run_and_get_code
from torch.testing import assert_close


@triton.jit
def scaled(values, factor):
    return values * factor


@triton.jit
def accumulate(source, target, count, factor=2.0, BLOCK: tl.constexpr = 16):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.static_assert(BLOCK < 1000)
    values = scaled(tl.load(source + at, at < count), factor)
    al.compile_hint(values, "hint")
    tl.store(target + at, tl.load(target + at, at < count) + values, at < count)


def grid(meta):
    return (triton.cdiv(meta["count"], meta["BLOCK"]),)


def plain(x, y):
    accumulate[(triton.cdiv(len(x), 16),)](x, y, len(x), multibuffer=True)


CONFIGS = [triton.Config({"BLOCK": size, "multibuffer": True}) for size in (8, 64, 1024)]
tuned_kernel = triton.autotune(CONFIGS, key=["count"])(accumulate)
derived_kernel = triton.heuristics({"BLOCK": lambda arguments: 32})(accumulate)


def tuned(x, y):
    tuned_kernel[grid](x, y, len(x))


def derived(x, y):
    derived_kernel[grid](x, y, len(x), num_warps=2)


def around(launch):
    def work(x):
        y = x.sin()
        launch(x + 1, y)
        return y * 3

    return work


def expected(x):
    return (x.sin() + 2 * (x + 1)) * 3


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@pytest.mark.parametrize("launch", [plain, tuned, derived])
def test_a_launch_is_part_of_one_graph(launch, backend):
    function = torch.compile(around(launch), fullgraph=True, backend=backend, dynamic=True)
    for length in (100, 37):
        x = torch.randn(length, device="npu")
        assert_close(function(x), expected(x))


def test_only_what_the_kernel_writes_counts_as_changed():
    x, y = torch.ones(20, device="npu"), torch.ones(20, device="npu")
    torch.compile(plain, fullgraph=True, backend="aot_eager")(x, y)
    assert (x._version, y.tolist()) == (0, [3] * 20) and y._version > 0


@torch.library.triton_op("lowland_tests::accumulated", mutates_args=())
def accumulated(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    result = y.clone()
    torch.library.wrap_triton(tuned_kernel)[grid](x, result, x.numel())
    return result


class Model(torch.nn.Module):
    def forward(self, x):
        return accumulated(x + 1, x.sin()) * 3


def test_a_triton_op_is_opened_up():
    x = torch.randn(70, device="npu")
    result, (code,) = run_and_get_code(torch.compile(Model(), fullgraph=True), x)
    assert_close(result, expected(x))
    assert "user_autotune" in code


def test_export():
    x = torch.randn(70, device="npu")
    program = torch.export.export(Model(), (x,))
    assert_close(program.module()(-x), expected(-x))
    assert_close(program.run_decompositions().module()(-x), expected(-x))


@triton.jit
def fill_through(table, value):
    tl.store(tl.load(table).to(tl.pointer_type(tl.float32)), value)


def test_a_kernel_that_follows_addresses_ends_the_graph():
    def work(x, table):
        before = x + 1
        fill_through[(1,)](table, 5.0)
        return before + x

    x = torch.zeros(1, device="npu")
    table = torch.tensor([x.data_ptr()], device="npu")
    assert torch.compile(work)(x, table).item() == 6
    torch._dynamo.reset()
    with pytest.raises(Exception, match="addresses that it loads"):
        torch.compile(work, fullgraph=True)(x, table)


def test_hooks_still_run():
    kernel, calls = triton.jit(accumulate.fn), []
    kernel.add_pre_run_hook(lambda *arguments, **keywords: calls.append(1))
    x = torch.randn(10, device="npu")
    assert_close(torch.compile(around(lambda x, y: kernel[(1,)](x, y, 10)))(x), expected(x))
    assert calls == [1]


def test_kernels_of_one_factory_stay_apart():
    def filler(values):
        @triton.jit
        def fill(target):
            tl.store(target, values[0])

        return fill

    def work(x):
        y, z = x.clone(), x.clone()
        first[(1,)](y)
        second[(1,)](z)
        return y * 10 + z

    first, second = filler([1]), filler([2])
    assert torch.compile(work, fullgraph=True)(torch.zeros(1, device="npu")).item() == 12


def test_the_cache_serves_another_process_until_a_helper_changes(run_program):
    program = """
        import torch, triton, triton.language as tl
        from torch._dynamo.utils import counters

        @triton.jit
        def value():
            return VALUE

        @triton.jit
        def fill(target):
            tl.store(target, value())

        def work(x):
            y = x + 1
            fill[(1,)](y)
            return y.sum()

        print(torch.compile(work)(torch.zeros(2, device="npu")).item(), counters["inductor"]["fxgraph_cache_hit"])
    """
    printed = [run_program(program.replace("VALUE", value)).split() for value in "556"]
    assert printed == [["6.0", "0"], ["6.0", "1"], ["7.0", "0"]]


def test_under_autocast():
    x = torch.randn(40, device="npu")
    with torch.autocast("npu"):
        assert_close(torch.compile(around(plain), fullgraph=True)(x), expected(x))
        assert_close(torch.compile(Model(), fullgraph=True, backend="aot_eager")(x), expected(x))


def test_a_tuple_ends_the_graph():
    @triton.jit
    def fill(target, values):
        tl.store(target, values[0] + values[1])

    def work(x):
        y = x + 1
        fill[(1,)](y, (2, 3))
        return y * 2

    assert torch.compile(work)(torch.zeros(1, device="npu")).item() == 10
