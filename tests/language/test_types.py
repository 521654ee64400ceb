"""Promotion and casts."""

import copy
import math
import operator
import pickle

import pytest
import torch
import triton
import triton.language as tl
import triton.language.extra.cann.extension as al


def operand(given):
    return tl.program_id(0).to(given) if isinstance(given, tl.dtype) else given


@pytest.mark.parametrize(
    ("operation", "left", "right", "want"),
    [
        (operator.add, tl.int8, tl.int32, tl.int32),
        (operator.add, tl.int32, tl.uint32, tl.uint32),
        (operator.add, tl.uint8, tl.int16, tl.int16),
        (operator.add, tl.int1, tl.int8, tl.int8),
        (operator.add, tl.int64, tl.float16, tl.float16),
        (operator.add, tl.int8, tl.bfloat16, tl.float32),
        (operator.add, tl.float16, tl.bfloat16, tl.float16),
        (operator.mul, tl.bfloat16, tl.bfloat16, tl.bfloat16),
        (operator.mul, tl.float8e5, tl.float8e4nv, tl.float16),
        (operator.mul, tl.float16, 2.5, tl.float16),
        (operator.mul, 3, tl.uint8, tl.uint8),
        (operator.mul, tl.int8, 2.5, tl.float32),
        (operator.add, tl.int1, 1, tl.int32),
        (operator.mul, tl.int32, 1e300, tl.float64),
        (operator.truediv, tl.float16, tl.float16, tl.float32),
        (operator.truediv, tl.bfloat16, 2, tl.float32),
        (operator.truediv, tl.int64, tl.int64, tl.float32),
        (operator.mod, tl.float16, tl.float16, tl.float32),
        (operator.lt, tl.int8, 1000, tl.int1),
        (operator.truediv, tl.float8e5, tl.int8, tl.float32),
        (tl.maximum, tl.int8, 1000, tl.int32),
        (tl.maximum, tl.uint8, -1, tl.int32),
        (tl.minimum, tl.int8, 0.5, tl.float32),
        (tl.fdiv, tl.int32, tl.float16, tl.float32),
        (lambda a, b: tl.where(a > 0, a, b), tl.float16, 0.0, tl.float16),
    ],
)
def test_result_types(traced, operation, left, right, want):
    assert traced(lambda: operation(operand(left), operand(right)).dtype) is want


@pytest.mark.parametrize(
    ("operation", "left", "right", "message"),
    [
        (operator.add, tl.int8, 200, "out of range for type int8"),
        (operator.add, tl.uint32, -1, "negative scalar"),
        (operator.floordiv, tl.int32, tl.uint32, "different signedness"),
        (operator.floordiv, tl.float32, 2, "unexpected type"),
        (operator.and_, tl.float32, 1, "invalid operands"),
        (operator.add, tl.pi32_t, 0.5, "a pointer moves by an integer"),
        (operator.mul, tl.pi32_t, 2, "invalid operands"),
        (operator.add, tl.int32, 1 << 64, "does not fit in 64 bits"),
        (lambda a, _: tl.exp(a), tl.int32, None, "Expected dtype"),
        (lambda a, _: a.to(tl.int16, bitcast=True), tl.float32, None, "sizes differ"),
    ],
)
def test_mistakes_are_named(traced, operation, left, right, message):
    with pytest.raises(ValueError, match=message):
        traced(lambda: operation(operand(left), operand(right)))


def test_integer_division_truncates_and_sums_wrap(check):
    a, b = torch.tensor([7, -7, 7, -7, 127], dtype=torch.int8), torch.tensor([2, 2, -2, -2, 1], dtype=torch.int8)
    want = torch.cat([a.div(b, rounding_mode="trunc"), a.fmod(b), a + b])
    check(lambda a, b: tl.cat(tl.cat(a // b, a % b), a + b), a, b, want=want)


def test_a_signed_value_shifts_in_its_sign(check):
    a, count = torch.tensor([-8, 8], dtype=torch.int32), torch.tensor([1, 1], dtype=torch.uint32)
    check(lambda a, count: (a >> count).to(tl.int32), a, count, want=a >> 1)


def test_a_python_float_keeps_its_digits_beside_fp64(check):
    x = torch.ones(2, dtype=torch.float64)
    check(lambda x: x * 0.1, x, want=x * 0.1, rtol=0, atol=0)


def saturated_by_hint(x):
    narrow = x.to(tl.int8)
    al.compile_hint(narrow, "overflow_mode", "saturate")
    return narrow


@pytest.mark.parametrize("function", [lambda x: al.cast(x, tl.int8, overflow_mode="saturate"), saturated_by_hint])
def test_saturating_casts(check, function):
    want = torch.tensor([127, -128, 5, 0], dtype=torch.int8)
    check(function, torch.tensor([300, -300, 5, 0]), want=want)
    check(function, torch.tensor([math.inf, -1e9, 5.9, math.nan]), want=want)


def test_rounding_toward_zero(check):
    x = torch.tensor([1.0009, -1.0009])
    check(
        lambda x: x.to(tl.float16, fp_downcast_rounding="rtz"), x, want=torch.tensor([1.0, -1.0]).half(), rtol=0, atol=0
    )


def test_dtypes_survive_copying():
    for each in (tl.bfloat16, tl.pointer_type(tl.int8), tl.block_type(tl.int32, [2, 3])):
        assert copy.deepcopy(each) is pickle.loads(pickle.dumps(each)) is each
    assert tl.float32 == tl.constexpr(tl.float32)


def test_float8e4b15_is_float8e4nv_divided_by_256():
    @triton.jit
    def kernel(codes, numbers, decoded, encoded, product):
        i = tl.arange(0, 256)
        tile = tl.load(codes + i)
        tl.store(decoded + i, tile)
        tl.store(encoded + i, tl.load(numbers + i))
        square = tl.reshape(tl.load(codes + i % 127), (16, 16))
        tl.store(product + i, tl.ravel(tl.dot(square, square)))

    codes = torch.arange(256, dtype=torch.uint8)
    values = codes.view(torch.float8_e4m3fn).float() / 256
    numbers = ((values + values.roll(1)) / 2).nan_to_num(9)  # ties, and one beyond the largest
    decoded, encoded, product = torch.empty(256), torch.empty_like(codes), torch.empty(16, 16)
    kernel[(1,)](
        triton.reinterpret(codes, tl.float8e4b15),
        numbers,
        decoded,
        triton.reinterpret(encoded, tl.float8e4b15),
        product,
    )
    torch.testing.assert_close(decoded, values, rtol=0, atol=0, equal_nan=True)
    assert encoded.equal((numbers * 256).clamp(max=448).to(torch.float8_e4m3fn).view(torch.uint8))
    square = values[torch.arange(256) % 127].view(16, 16)
    torch.testing.assert_close(product, square @ square)
