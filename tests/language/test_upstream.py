"""Values and constructs of Triton 3.9, in upstream's dialect."""

import math

import pytest
import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.float8_e4m3fn, torch.float8_e5m2]
EXACTLY = {"rtol": 0, "atol": 0}


@pytest.mark.parametrize("dtype", FLOATS)
def test_minus_flips_the_sign_of_zero(check, dtype):
    x = torch.tensor([0.0, -0.0, 2.0] * 11)
    check(lambda x: 1 / (-x).to(tl.float32), x.to(dtype), want=1 / -x)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_number_takes_the_type_of_the_tensor(check, dtype):
    x, number = torch.tensor([0.0, 0.3, 1.0, -1.0] * 9, dtype=dtype), torch.tensor(0.3, dtype=dtype)
    check(lambda x: tl.maximum(x, 0.3), x, want=x.maximum(number), **EXACTLY)
    check(lambda x: tl.clamp(x, -0.3, 0.3), x, want=x.clamp(-number, number), **EXACTLY)
    check(lambda x: x == 0.3, x, want=x == number)
    check(lambda x: x >= 0.3, x, want=x >= number)


def test_narrow_integers(check):
    x = torch.full((8,), 2, dtype=torch.int8)
    check(lambda x: tl.maximum(x, 100) * 2, x, want=torch.full_like(x, -56))
    check(lambda x: x < 256, x, want=x > 0)
    check(tl.cumprod, x, want=x.cumprod(0).int())
    check(lambda x: tl.cumprod(x, dtype=tl.int8), x, want=x.cumprod(0).char())
    check(lambda x: tl.cumprod(x, dtype=tl.float64), x, want=x.cumprod(0).double())


@pytest.mark.parametrize("values", [torch.tensor([256, 0, 2, -512]), torch.tensor([0.1, -0.0, math.nan, 256])])
def test_any_number_but_zero_is_stored_as_true(values):
    @triton.jit
    def kernel(values, flags):
        at = tl.arange(0, 4)
        tl.store(flags + at, tl.load(values + at))
        tl.store(flags + 4 + at, tl.load(flags + at, mask=at < 0, other=tl.load(values + at)))

    flags = torch.zeros(2, 4, dtype=torch.bool)
    kernel[(1,)](values, flags)
    assert flags.view(torch.uint8).tolist() == [[1, 0, 1, 1]] * 2


def test_dot_takes_several_batch_axes(check, traced):
    a, b, c = torch.randn(2, 3, 4, 5), torch.randn(2, 3, 5, 6), torch.randn(2, 3, 4, 6)
    check(lambda a, b, c: tl.dot(a, b, c, out_dtype=None), a, b, c, want=a @ b + c)
    with pytest.raises(ValueError, match="not compatible"):
        traced(lambda: tl.dot(tl.zeros((2, 3, 4, 4), tl.float32), tl.zeros((3, 2, 4, 4), tl.float32)))


@triton.jit
def copy_atomically(source, target):
    at = tl.arange(0, 8)
    tl.atomic_store(target + at, (source + at).atomic_load(sem="relaxed"), mask=at < 6)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, torch.int64, torch.float16, torch.float32])
def test_atomic_loads_and_stores(dtype):
    source, target = torch.arange(-3, 5).to(dtype), torch.zeros(8, dtype=dtype)
    copy_atomically[(1,)](source, target)
    assert source.equal(torch.arange(-3, 5).to(dtype))
    assert target[:6].equal(source[:6]) and not target[6:].any()


@triton.jit
def relay(flags, totals):
    me = tl.program_id(0)
    tl.atomic_poll(flags + 2 * me + tl.arange(0, 2), 1)
    tl.store(totals + me + 1, tl.load(totals + me) + tl.atomic_poll(flags, 1) + tl.atomic_poll(flags, 7, timeout_ns=0))
    tl.atomic_store(flags + 2 * me + 2 + tl.arange(0, 2), 1)


def test_programs_wait_for_each_other_by_polling():
    flags, totals = torch.zeros(65, 2, dtype=torch.int32), torch.zeros(65, dtype=torch.int32)
    flags[0] = 1
    relay[(64,)](flags, totals)
    assert totals.tolist() == list(range(65))


def test_the_new_atomics_compile_for_a_gpu():
    for kernel, kind in ((relay, "*i32"), (copy_atomically, "*fp16")):
        source = triton.compiler.ASTSource(kernel, dict.fromkeys(kernel.arg_names, kind))
        assert "atom" in triton.compile(source, GPUTarget("cuda", 90, 32)).asm["cu"]


def test_expect_zero_is_checked_in_debug():
    @triton.jit
    def kernel(x, count):
        at = tl.arange(0, 4)
        tl.store(x + at, tl.expect_zero(tl.load(x + at, cache_modifier=".cs"), at < count))

    x = torch.tensor([0.0, 0.0, 1.0, 1.0])
    kernel[(1,)](x, 2, debug=True)
    kernel[(1,)](x, 3)
    assert x.tolist() == [0, 0, 1, 1]
    with pytest.raises(RuntimeError, match="expect_zero"):
        kernel[(1,)](x, 3, debug=True)


@triton.aggregate
class Scaled:
    value: tl.tensor
    factor: tl.constexpr = tl.constexpr(3)

    @triton.jit
    def total(self):
        return self.value * self.factor


@triton.aggregate
class Shifted(Scaled):
    shift: tl.constexpr = 1


def test_aggregates_have_defaults_and_inherit(check):
    @triton.jit
    def function(x):
        state = Shifted(x, shift=5)
        for _ in range(2):
            state = tl.aggregate_replace(state, value=state.total() + state.shift)
        return state.value + Scaled(x, 2).total()

    x = torch.arange(4.0)
    check(function, x, want=(x * 3 + 5) * 3 + 5 + x * 2)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda: Shifted(factor=2), "missing a required argument: 'value'"),
        (lambda: tl.aggregate_replace(Scaled(1), shift=2), "no field 'shift'"),
        (lambda: tl.aggregate_replace(3), "expects an aggregate"),
        (lambda: tl.fdiv(1.0, 2.0, ieee_rounding=True, approx=True), "cannot both"),
        (lambda: tl.fdiv(tl.arange(0, 2), 2), "Expected dtype"),
        (lambda: tl.atomic_load(0, sem="release"), "only supports acquire and relaxed"),
        (lambda: tl.atomic_load(0), "needs a pointer"),
        (lambda: tl.atomic_poll(0, 1, timeout_ns=5), "no clock"),
    ],
)
def test_mistakes_are_named(traced, function, message):
    with pytest.raises((TypeError, ValueError, NotImplementedError), match=message):
        traced(function)


@triton.jit
def a_third():
    return 1 / 3


@triton.aggregate
class Doubled:
    value: tl.tensor

    @triton.jit
    def __rmul__(self, other):
        return 2 * self.value * other

    @triton.jit
    def __getitem__(self, shift):
        return self.value + shift


def test_a_helpers_constant_takes_the_type_that_it_meets(check):
    @triton.jit
    def scale(x):
        return x * a_third()

    x = torch.arange(4, dtype=torch.half)
    check(scale, x, want=x * torch.tensor(1 / 3, dtype=torch.half))


def test_named_expressions_declared_constants_and_operators_of_aggregates(check):
    @triton.jit
    def mixed(x):
        length: tl.constexpr
        length, start = 4, 1
        return (y := x + start) * Doubled(y) + Doubled(x)[tl.arange(0, length)]

    x = torch.arange(4.0)
    check(mixed, x, want=2 * (x + 1) ** 2 + 2 * x)


def test_a_kernel_takes_any_number_of_arguments():
    @triton.jit
    def total(out, *terms, SCALE: tl.constexpr):
        value = 0.0
        for term in tl.static_range(len(terms)):
            value += terms[term]
        tl.store(out, SCALE * value)

    out = torch.ones(1)
    for terms in ([], [2.0], [2.0, 3, 1]):
        total[(1,)](out, *terms, SCALE=2)
        assert out.item() == 2 * sum(terms)


def test_a_descriptor_rounds_to_tf32():
    from triton.tools.tensor_descriptor import TensorDescriptor

    @triton.jit
    def copy(source, out):
        tl.store(out + tl.arange(0, 4), source.load([0]))

    x, out = torch.tensor([1 + 2**-11, 1 + 3 * 2**-11, -1 - 2**-10 - 2**-20, torch.inf]), torch.empty(4)
    copy[(1,)](TensorDescriptor.from_tensor(x, [4], round_f32_to_tf32=True), out)
    assert out.tolist() == [1, 1 + 2**-9, -1 - 2**-10, torch.inf]


def test_compiles_in_threads_and_tells_the_hooks():
    from concurrent.futures import ThreadPoolExecutor

    @triton.jit
    def fill(out, VALUE: tl.constexpr):
        tl.static_assert(VALUE > 0)
        tl.store(out, VALUE)

    seen, out = [], torch.zeros(1)
    with triton.knobs.runtime.scope(), ThreadPoolExecutor(2) as threads:
        triton.knobs.runtime.jit_post_compile_hook = lambda compile, **_: seen.append(compile["constants"]["VALUE"])
        with triton.AsyncCompileMode(threads, ignore_errors=True):
            kernels = [fill.warmup(out, value, grid=(1,)) for value in (0, 2, 3)]
        assert sorted(seen) == [2, 3] and kernels[0].result(ignore_errors=True) is None
        assert fill[(1,)](out, 3) is kernels[2].result()
    assert out.item() == 3 and len(seen) == 2


@pytest.mark.parametrize("place", ["while", "a side", "a comprehension"])
def test_a_named_expression_whose_value_would_be_lost_is_refused(place):
    @triton.jit
    def counts(out, n, PLACE: tl.constexpr):
        if PLACE == "while":
            while (n := n - 1) > 0:
                pass
        elif PLACE == "a side":
            tl.store(out, (n := n + 1) if n > 0 else n)
        else:
            tl.store(out, [(n := n + step) for step in (1, 2)][0])
        tl.store(out, n)

    with pytest.raises(triton.CompilationError, match=f"`:=` is not supported in .*{place}"):
        counts[(1,)](torch.zeros(1), 3, place)
