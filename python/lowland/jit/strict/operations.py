"""What Triton asks of the operands of operators and of the language's functions.

A function's rule has the parameters that the function has in Triton. It runs after lowland has built the call, so its
arguments already make sense.
"""

import ast
import functools
import inspect
import string
from collections.abc import Callable
from typing import Any

from lowland import language as tl
from lowland.jit.host.helpers import is_power_of_two
from lowland.jit.strict import libdevice
from lowland.jit.strict.refusal import RefusedByTriton, require
from lowland.jit.tracing.guards import is_ours
from lowland.jit.tracing.joins import leaves_of
from lowland.language.session import current
from lowland.language.values import as_tuple, tensor

Rule = Callable[..., None]
_RULES: dict[Any, Rule] = {}
_HALVES = tl.float16, tl.bfloat16
_WORDS = tl.int32, tl.uint32, tl.int64, tl.uint64
_NOT_METHODS = frozenset("load tanh sort topk squeeze unsqueeze".split())
_OF_ASCEND = "lowland.language.ascend"
# They ask their first operand for its shape or type, which a number does not have.
_NEED_A_TENSOR = {
    getattr(tl, name)
    for name in """argmax argmin associative_scan broadcast broadcast_to cat cumprod cumsum flip interleave item join
    max max_constancy min permute ravel reduce reduce_or reshape softmax sort sum topk trans unsqueeze view xor_sum
    zeros_like""".split()
}


def _rule(*functions: Any) -> Callable[[Rule], Rule]:
    def add(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(functions, rule))
        return rule

    return add


def _capability() -> int:
    return current().dialect.refuses_for


def _tensors(*values: Any) -> list[tensor]:
    return [each for each in values if isinstance(each, tensor)]


def _shape(value: Any) -> tuple[int, ...]:
    return value.shape if isinstance(value, tensor) else ()


def _dtype(value: Any) -> tl.dtype:
    return tl.to_tensor(value).dtype


def require_tensor(value: Any, role: str) -> None:
    require(
        isinstance(value, tensor),
        f"{role} must be a tensor, not the constant {value!r}. An integer argument that equals 1 is a constant too",
    )


def check_value(value: Any) -> None:
    """Of an argument of the kernel, or a result."""
    for leaf in leaves_of(value):
        if isinstance(leaf, tensor):
            require(all(map(is_power_of_two, leaf.shape)), f"each length of {list(leaf.shape)} must be a power of 2")
            element = leaf.dtype.element_ty if leaf.dtype.is_ptr() else leaf.dtype
            is_missing = element is tl.float8e4nv and _capability() < 89
            require(not is_missing, f"type fp8e4nv not supported in this architecture, sm_{_capability()}")


def _check_numbers_fit(*operands: Any) -> None:
    dtypes = [each.dtype for each in _tensors(*operands)]
    if dtypes and all(each.is_int() for each in dtypes) and not any(isinstance(each, float) for each in operands):
        dtype = max(dtypes, key=lambda each: (each.int_bitwidth, each.is_int_unsigned()))
        for number in (each for each in operands if type(each) is int and not dtype.is_bool()):
            fits = dtype.get_int_min_value() <= number <= dtype.get_int_max_value()
            require(fits, f"Scalar {number} is out of range for type {dtype}")


def _check_no_fp8(name: str, result: Any) -> None:
    """Triton's front end takes it, and then has no instruction for it."""
    require(not (isinstance(result, tensor) and result.dtype.is_fp8()), f"there is no {name} of fp8: cast it first")


def _check_promotion(*operands: Any) -> None:
    dtypes = {each.dtype for each in _tensors(*operands)}
    for each in dtypes if tl.float64 in dtypes else ():
        _check_conversion(each, tl.float64)


def _check_computes_in_no_fp8(name: str, *operands: Any) -> None:
    _check_promotion(*operands)
    if len({each.dtype for each in _tensors(*operands)}) == 1:
        _check_no_fp8(name, _tensors(*operands)[0])


def check_binary(operator: ast.AST, left: Any, right: Any) -> None:
    require(not isinstance(operator, ast.MatMult), "there is no `@`: use tl.dot")
    require(not isinstance(operator, (ast.In, ast.NotIn)), "there is no `in`: compare with each value")
    tensors = _tensors(left, right)
    if not tensors or isinstance(operator, (ast.Is, ast.IsNot)):
        return
    require(left is not None and right is not None, "a tensor cannot be compared with None: use `is`")
    if any(each.dtype.is_ptr() for each in tensors):
        is_offset = isinstance(operator, ast.Add) or (isinstance(operator, ast.Sub) and not _dtype(right).is_ptr())
        require(is_offset, "pointers only take `+` and `-` of integers: cast them to tl.int64")
        return
    _check_numbers_fit(left, right)
    _check_promotion(left, right)
    if isinstance(operator, ast.FloorDiv):
        require(_dtype(left).is_int() and _dtype(right).is_int(), "`//` takes only integers")
    if not isinstance(operator, (ast.Div, ast.Mod)):
        _check_computes_in_no_fp8("arithmetic or comparison", left, right)


def check_unary(operator: ast.AST, operand: Any) -> None:
    if isinstance(operand, tensor):
        require(not isinstance(operator, ast.UAdd), "a tensor has no unary `+`")
        _check_no_fp8("negation", operand)
        if isinstance(operator, ast.Not):
            check_logical(operand)


def check_logical(*operands: Any) -> None:
    for each in _tensors(*operands):
        require(each.dtype.is_bool(), f"`and`, `or` and `not` take only bools, not {each.dtype}: write `!= 0`")


def check_index(whole: Any, index: Any) -> None:
    if isinstance(whole, (int, float)):
        require_tensor(whole, "what is indexed")
    if isinstance(whole, tensor):
        parts = as_tuple(index)
        require(all(part is not Ellipsis for part in parts), "a tensor's index cannot have `...`")
        too_many = sum(part is not None for part in parts) > len(whole.shape)
        require(not too_many, f"too many indices for tensor of rank {len(whole.shape)}")


def check_attribute(owner: Any, name: str) -> None:
    if isinstance(owner, (int, float)) and name not in ("value", "type") and not hasattr(owner, name):
        require_tensor(owner, f"what has `.{name}`")
    if isinstance(owner, tensor):
        require(name not in _NOT_METHODS, f"a tensor has no method `{name}`")
        require(name != "T" or len(owner.shape) == 2, "`.T` needs two axes: use tl.trans")


def unbound(callee: Any, args: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
    """A method as the function that it is, with its owner first among the arguments."""
    if isinstance(callee, functools.partial):
        return callee.func, (*callee.args, *args)
    return (callee.__func__, (callee.__self__, *args)) if inspect.ismethod(callee) else (callee, args)


def check_call(callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
    if not is_ours(callee):
        return
    name = getattr(callee, "__name__", "")
    require(not callee.__module__.startswith(_OF_ASCEND), f"`{name}` is Triton-Ascend's")
    if callee in _NEED_A_TENSOR and args:
        for each in as_tuple(args[0]):
            require_tensor(each, f"the operand of `{name}`")
    if rule := _RULES.get(callee):
        try:
            inspect.signature(rule).bind(*args, **kwargs)
        except TypeError as error:
            raise RefusedByTriton(f"Triton's `{name}` has other parameters: {error}") from None
        rule(*args, **kwargs)
    libdevice.check_call(callee, args, kwargs)
    check_value(result)


@_rule(tl.make_block_ptr)
def _block_pointer(*args: Any, **kwargs: Any) -> None:
    raise RefusedByTriton("Block pointers have been removed: use tl.make_tensor_descriptor")


@_rule(tl.arange)
def _arange(start: int, end: int) -> None:
    require(is_power_of_two(end - start), f"arange's range must be a power of 2, not {end - start}")
    require(start >= 0, "arange cannot start below 0")


@_rule(tl.full)
def _full(shape: Any, value: Any, dtype: tl.dtype) -> None:
    require(isinstance(shape, tuple), "a shape must be a tuple or a list")
    require(not _shape(value), "the value of `full` must be a scalar")
    is_negative = isinstance(value, int) and value < 0 and dtype.is_int_unsigned() and not dtype.is_bool()
    require(not is_negative, f"`full` cannot make {dtype} of the negative number {value}")
    is_fraction = isinstance(value, float) and value != 0 and dtype.is_int() and not dtype.is_bool()
    require(not is_fraction, f"`full` cannot make {dtype} of the float {value!r}")


@_rule(tl.zeros)
def _zeros(shape: Any, dtype: tl.dtype) -> None:
    _full(shape, 0, dtype)


@_rule(tl.broadcast_to)
def _broadcast_to(input: tensor, *shape: Any) -> None:
    rank = len(as_tuple(shape[0]) if len(shape) == 1 else shape)
    require(len(input.shape) in (0, rank), f"Cannot broadcast, rank mismatch: {len(input.shape)} and {rank}")


@_rule(tl.reshape, tl.view)
def _reshape(input: tensor, *shape: Any, can_reorder: bool = False) -> None:
    require(input.shape or shape in ((), ((),)), "a scalar cannot be reshaped: use tl.broadcast_to")


@_rule(tl.ravel)
def _ravel(x: tensor, can_reorder: bool = False) -> None:
    _reshape(x, 1)


@_rule(tl.permute, tl.trans)
def _permute(input: tensor, *dims: Any) -> None:
    require(all(axis >= 0 for each in dims for axis in as_tuple(each)), "an axis to permute cannot be negative")


@_rule(tl.cat)
def _cat(input: tensor, other: tensor, can_reorder: bool = False, dim: int = 0) -> None:
    require(_shape(input) == _shape(other), "tl.cat requires tensors of the same shape")
    require(not can_reorder or len(input.shape) == 1, "with can_reorder, tl.cat takes only one axis")
    _join(input, other)


@_rule(tl.join, tl.interleave)
def _join(a: tensor, b: Any) -> None:
    require_tensor(b, "the second operand")
    require(a.dtype is b.dtype, f"the operands must have one dtype, not {a.dtype} and {b.dtype}")


@_rule(tl.cast, tl.elementwise.to)
def _cast(input: Any, dtype: tl.dtype, fp_downcast_rounding: str | None = None, bitcast: bool = False) -> None:
    source, target = _dtype(input), dtype.scalar
    if source is target:
        return
    if source.is_ptr():
        fits = target.is_ptr() or target.primitive_bitwidth in (1, 64)
        require(fits, f"a pointer can be cast to a 64-bit integer, not to {target}")
    elif target.is_ptr():
        require(source.primitive_bitwidth == 64, f"a pointer is made from a 64-bit integer, not from {source}")
    elif bitcast:
        require(not source.is_bool(), f"Cannot bitcast data-type of size 1 to {target}")
    else:
        narrows = source.is_floating() and target.is_floating() and target.itemsize < source.itemsize
        require(narrows or not fp_downcast_rounding, "fp_downcast_rounding is only for a cast to a narrower float")
        _check_conversion(source, target)


def _check_conversion(source: tl.dtype, target: tl.dtype) -> None:
    if source is not target and (source.is_fp8() or target.is_fp8()):
        other = target if source.is_fp8() else source
        require(other in (*_HALVES, tl.float32), f"cannot cast {source} to {target}: go through tl.float32")


def _check_mask(pointer: tensor, mask: Any) -> None:
    if mask is not None:
        require(_dtype(mask).is_bool(), f"Mask must have boolean scalar type, not {_dtype(mask)}")
        require(pointer.shape or not _shape(mask), "Mask argument cannot be block type if the pointer is a scalar")


def _check_written(pointer: tensor, value: Any, mask: Any) -> None:
    _check_mask(pointer, mask)
    for each in (value, mask):
        require(len(_shape(each)) <= len(pointer.shape), f"{each} has more axes than the pointers, {pointer.shape}")
    _check_conversion(_dtype(value), pointer.dtype.element_ty)


@_rule(tl.load)
def _load(
    pointer: tensor,
    mask: Any = None,
    other: Any = None,
    *,
    cache_modifier: str = "",
    eviction_policy: str = "",
    volatile: bool = False,
) -> None:
    _check_mask(pointer, mask)
    if other is not None:
        require(mask is not None, "`other` cannot be provided without `mask`")
        require(pointer.shape or not _shape(other), "Other argument cannot be block type if the pointer is a scalar")
        _check_conversion(_dtype(other), pointer.dtype.element_ty)


@_rule(tl.store)
def _store(
    pointer: tensor, value: Any, mask: Any = None, *, cache_modifier: str = "", eviction_policy: str = ""
) -> None:
    require(not isinstance(value, tuple), "a tuple cannot be stored: unpack it")
    _check_written(pointer, value, mask)


def _atomic(kind: str, pointer: tensor, val: Any, mask: Any = None, sem: Any = None, scope: Any = None) -> None:
    _check_written(pointer, val, mask)
    require(pointer.shape or not isinstance(mask, bool), "the mask of an atomic on a scalar cannot be a constant")
    element = pointer.dtype.element_ty
    is_taken = element.primitive_bitwidth >= 32 or (kind == "add" and element in _HALVES)
    require(is_taken, f"atomic_{kind} does not support {element}")


for _kind in ("add", "max", "min", "xchg", "and", "or", "xor"):
    _RULES[getattr(tl, f"atomic_{_kind}")] = functools.partial(_atomic, _kind)


@_rule(tl.atomic_cas)
def _atomic_cas(pointer: tensor, cmp: Any, val: Any, sem: Any = None, scope: Any = None) -> None:
    element = pointer.dtype.element_ty
    require(element.primitive_bitwidth >= 16, "atomic_cas only supports elements of 16, 32 or 64 bits")
    for each in (cmp, val):
        dtype = _dtype(each)
        is_alike = dtype is element or (dtype.is_int() and element.is_int() and dtype.itemsize == element.itemsize)
        require(is_alike and _shape(each) == pointer.shape, f"atomic_cas converts nothing: give it {element} tensors")


def _check_offsets(*offsets: Any) -> None:
    for each in _tensors(*offsets):
        is_taken = each.dtype in (tl.int32, tl.uint32)
        require(is_taken, f"Expected a 32-bit integer as a descriptor's offset, not {each.dtype}: add .to(tl.int32)")


def check_descriptor(block_shape: Any, strides: Any, bytes_each: int) -> None:
    require(len(block_shape) <= 5, "a descriptor has at most 5 axes")
    require(all(map(is_power_of_two, block_shape)), f"each length of {list(block_shape)} must be a power of 2")
    require(block_shape[-1] * bytes_each >= 16, "Descriptor block shape must have at least 16 bytes in the last axis")
    require(isinstance(strides[-1], int) and strides[-1] == 1, "a descriptor's last stride must be the constant 1")
    is_aligned = all(each * bytes_each % 16 == 0 for each in strides[:-1] if isinstance(each, int))
    require(is_aligned, "Tensor descriptor strides must be 16-byte aligned")


@_rule(tl.make_tensor_descriptor)
def _make_descriptor(base: tensor, shape: Any, strides: Any, block_shape: Any, padding_option: str = "zero") -> None:
    check_descriptor(block_shape, strides, base.dtype.element_ty.itemsize)


@_rule(tl.tensor_descriptor.load)
def _load_block(self: tl.tensor_descriptor, offsets: Any) -> None:
    _check_offsets(*as_tuple(offsets))


@_rule(tl.tensor_descriptor.store)
def _store_block(self: tl.tensor_descriptor, offsets: Any, value: Any) -> None:
    _load_block(self, offsets)
    require(_shape(value) == self.block_shape, f"expected value shape {list(self.block_shape)}, got {value}")


_RULES[tl.load_tensor_descriptor] = lambda desc, offsets: _load_block(desc, offsets)
_RULES[tl.store_tensor_descriptor] = lambda desc, offsets, value: _store_block(desc, offsets, value)


def _reduce_into_block(dtypes: tuple[tl.dtype, ...], self: tl.tensor_descriptor, offsets: Any, value: Any) -> None:
    _store_block(self, offsets, value)
    require(self.dtype in dtypes, f"Unsupported dtype {self.dtype} in this atomic of a descriptor")


for _kind, _dtypes in {
    "add": (tl.int32, tl.uint32, tl.uint64, tl.float32, *_HALVES),
    **dict.fromkeys(["min", "max"], (*_WORDS, *_HALVES)),
    **dict.fromkeys(["and", "or", "xor"], _WORDS),
}.items():
    _RULES[getattr(tl.tensor_descriptor, f"atomic_{_kind}")] = functools.partial(_reduce_into_block, _dtypes)


@_rule(tl.tensor_descriptor.gather)
def _gather_rows(self: tl.tensor_descriptor, x_offsets: tensor, y_offset: Any) -> None:
    require(x_offsets.dtype in (tl.int16, tl.int32), f"the rows must be int16 or int32, not {x_offsets.dtype}")
    require(x_offsets.numel >= 8, "a descriptor's gather or scatter must have at least 8 rows")
    require(self.block_shape[1] * self.dtype.itemsize >= 32, "each row must have at least 32 bytes")
    _check_offsets(y_offset)


@_rule(tl.tensor_descriptor.scatter)
def _scatter_rows(self: tl.tensor_descriptor, value: Any, x_offsets: tensor, y_offset: Any) -> None:
    _gather_rows(self, x_offsets, y_offset)


def _takes(name: str, dtypes: tuple[tl.dtype, ...], *operands: Any, **named: Any) -> None:
    for each in (*operands, *named.values()):
        is_taken = each.dtype in dtypes if isinstance(each, tensor) else isinstance(each, float) or len(operands) > 1
        require(is_taken, f"Expected dtype {list(map(str, dtypes))} but got {_dtype(each)} in `{name}`")


for _name in "exp exp2 log log2 cos sin sqrt rsqrt erf floor ceil sigmoid".split():
    _RULES[getattr(tl, _name)] = functools.partial(_takes, _name, (tl.float32, tl.float64))
_RULES[tl.umulhi] = functools.partial(_takes, "umulhi", _WORDS)
_RULES |= {getattr(tl, name): functools.partial(_takes, name, (tl.float32,)) for name in ("sqrt_rn", "div_rn")}


@_rule(tl.fdiv)
def _fdiv(x: Any, y: Any, ieee_rounding: bool = False, approx: bool = False) -> None:
    dtypes = _dtype(x), _dtype(y)
    _check_promotion(x, y)
    require(any(each.is_floating() for each in dtypes), "fdiv requires floating-point operands")
    require(not approx or tl.float64 not in dtypes, "approx division requires float32 operands")


@_rule(tl.where)
def _where(condition: Any, x: Any, y: Any) -> None:
    _check_promotion(x, y)


@_rule(tl.fma)
def _fma(x: Any, y: Any, z: Any) -> None:
    require(any(_dtype(each).is_floating() for each in (x, y, z)), "`fma` takes floats")
    _check_computes_in_no_fp8("fma", x, y, z)


@_rule(tl.cdiv)
def _cdiv(x: Any, div: Any) -> None:
    check_binary(ast.FloorDiv(), x, div)


def _check_choice(*operands: Any, propagate_nan: Any) -> None:
    _check_numbers_fit(*operands)
    _check_computes_in_no_fp8("comparison", *operands)
    if any(_dtype(each).is_floating() for each in operands):
        require(isinstance(propagate_nan, tl.PropagateNan), "propagate_nan must be one of tl.PropagateNan")


@_rule(tl.minimum, tl.maximum)
def _minimum(x: Any, y: Any, propagate_nan: Any = tl.PropagateNan.NONE) -> None:
    _check_choice(x, y, propagate_nan=propagate_nan)


@_rule(tl.clamp)
def _clamp(x: Any, min: Any, max: Any, propagate_nan: Any = tl.PropagateNan.NONE) -> None:
    _check_choice(x, min, max, propagate_nan=propagate_nan)


@_rule(tl.max, tl.min)
def _extreme(
    input: tensor,
    axis: int | None = None,
    return_indices: bool = False,
    return_indices_tie_break_left: bool = True,
    keep_dims: bool = False,
) -> None:
    require(axis is not None or not return_indices, "indices need an axis")
    _sum(input, dtype=None if return_indices else tl.float32)


@_rule(tl.argmax, tl.argmin)
def _position(input: tensor, axis: int | None, tie_break_left: bool = True, keep_dims: bool = False) -> None:
    _extreme(input, axis, return_indices=True)


@_rule(tl.sum)
def _sum(input: tensor, axis: int | None = None, keep_dims: bool = False, dtype: Any = None) -> None:
    require(input.shape, "a scalar cannot be reduced")
    _check_no_fp8("reduction", None if dtype else input)


@_rule(tl.cumsum, tl.cumprod)
def _scan(input: tensor, axis: int = 0, reverse: bool = False, dtype: Any = None) -> None:
    _sum(input, dtype=dtype)


@_rule(tl.reduce_or)
def _reduce_or(input: tensor, axis: int | None, keep_dims: bool = False) -> None:
    _sum(input)


@_rule(tl.softmax)
def _softmax(x: tensor, dim: int | None = None, *, keep_dims: Any = None, ieee_rounding: bool = False) -> None:
    require(x.dtype.is_floating(), f"`softmax` takes floats, not {x.dtype}")


@_rule(tl.sort, tl.bitonic_merge)
def _sort(x: tensor, dim: int | None = None, descending: bool = False) -> None:
    require(dim in (None, len(x.shape) - 1), f"only minor dimension is currently supported: dim={len(x.shape) - 1}")
    _check_no_fp8("comparison", x)


@_rule(tl.topk)
def _topk(x: tensor, k: int, dim: int | None = None, descending: bool = True) -> None:
    _sort(x, dim)


@_rule(tl.histogram)
def _histogram(input: tensor, num_bins: int, mask: Any = None) -> None:
    require(len(input.shape) == 1, "histogram only supports 1D input")
    require(input.dtype.primitive_bitwidth == 32, f"histogram only supports 32-bit integer input, not {input.dtype}")
    _check_mask(input, mask)


@_rule(tl.gather)
def _gather(src: tensor, index: tensor, axis: int) -> None:
    others = [each for each in range(len(src.shape)) if each != axis % len(src.shape)]
    require(all(src.shape[each] == index.shape[each] for each in others), "the index must match the other axes")


@_rule(tl.dot)
def _dot(
    input: tensor,
    other: tensor,
    acc: Any = None,
    input_precision: str | None = None,
    allow_tf32: bool | None = None,
    max_num_imprecise_acc: int | None = None,
    out_dtype: tl.dtype | None = None,
) -> None:
    dtype, depth = input.dtype, input.shape[-1]
    require(dtype.is_floating() or dtype is tl.int8, f"`dot` takes floats and int8, not {dtype}")
    least = 32 // (2 if dtype is tl.float8e4b15 else dtype.itemsize)
    require(depth >= least, f"Input shapes should have K >= {least} in a `dot` of {dtype}, but K is {depth}")
    require((input_precision or "").lower() != "hf32", "the input_precision hf32 is Triton-Ascend's")
    asked = out_dtype or (tl.float32 if acc is None else acc.dtype)
    require(dtype.is_int() or asked is not tl.bfloat16, "out_dtype=bfloat16 is unsupported: cast the result")
    if acc is not None:
        fixed = {tl.int8: tl.int32, tl.bfloat16: tl.float32, tl.float32: tl.float32, tl.float64: tl.float64}
        require(acc.dtype is asked, f"expected accumulator dtype {asked}, got {acc.dtype}")
        require(acc.dtype is fixed.get(dtype, asked), f"a `dot` of {dtype} cannot add to {acc.dtype}")
    is_too_many = dtype.is_fp8() and (max_num_imprecise_acc or 0) > depth
    require(not is_too_many, f"max_num_imprecise_acc must be <= K ({depth})")


@_rule(tl.multiple_of)
def _hint(input: tensor, values: Any) -> None:
    require_tensor(input, "what a hint is about")
    require(len(as_tuple(values)) == max(len(input.shape), 1), "a hint needs one value for each axis")


@_rule(tl.max_contiguous, tl.max_constancy)
def _hint_of_a_tile(input: tensor, values: Any) -> None:
    _hint(input, values)
    require(input.shape, "this hint is about a tile, not a scalar")


@_rule(tl.assume)
def _assume(cond: Any) -> None:
    require(_dtype(cond).is_bool() and not _shape(cond), "`assume` takes a scalar bool")


@_rule(tl.static_assert)
def _static_assert(cond: Any, msg: str = "", /) -> None:
    require(isinstance(cond, bool), f"the condition of `static_assert` must be a bool, not {cond!r}")


@_rule(tl.device_print)
def _device_print(prefix: str, *args: Any, hex: bool = False) -> None:
    require(set(prefix) <= set(string.printable), "the text to print must be ASCII")


@_rule(tl.range)
def _range(
    arg1: Any,
    arg2: Any = None,
    step: Any = None,
    num_stages: Any = None,
    loop_unroll_factor: Any = None,
    disallow_acc_multi_buffer: bool = False,
    flatten: bool = False,
    warp_specialize: bool = False,
    disable_licm: bool = False,
) -> None:
    require(not _tensors(num_stages, loop_unroll_factor), "a loop's hints must be constants")


@_rule(tl.rand, tl.randn, tl.randint, tl.randint4x, tl.randn4x)
def _random(seed: Any, offset: Any, n_rounds: int = 10) -> None:
    require_tensor(offset, "the offset")
    _check_conversion(offset.dtype, tl.uint32)
