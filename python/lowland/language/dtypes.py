"""The types of values. Equal types are one object."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from lowland.language.constant import plain

# In the order of ll_dtype.
_BUILT = "int1 int8 int16 int32 int64 uint8 uint16 uint32 uint64 fp16 bf16 fp32 fp64 fp8e4nv fp8e5 fp8e4b15".split()
# Bits, mantissa bits and exponent bias.
_FLOATS = {
    "fp8e4b15": (8, 3, 15),
    "fp8e4nv": (8, 3, 7),
    "fp8e4b8": (8, 3, 8),
    "fp8e5": (8, 2, 15),
    "fp8e5b16": (8, 2, 16),
    "fp16": (16, 10, 15),
    "bf16": (16, 7, 127),
    "fp32": (32, 23, 127),
    "fp64": (64, 52, 1023),
}
_interned: dict[Any, Any] = {}


class dtype:
    """The type of a number, such as tl.float32."""

    SINT_TYPES: ClassVar = ["int8", "int16", "int32", "int64"]
    UINT_TYPES: ClassVar = ["int1", "uint8", "uint16", "uint32", "uint64"]
    FP_TYPES: ClassVar = list(_FLOATS)
    STANDARD_FP_TYPES: ClassVar = ["fp16", "bf16", "fp32", "fp64"]
    OTHER_TYPES: ClassVar = ["void"]

    class SIGNEDNESS(enum.Enum):
        SIGNED = 0
        UNSIGNED = 1

    class KIND(enum.Enum):
        BOOLEAN = 0
        INTEGRAL = 1
        FLOATING = 2

    name: str
    primitive_bitwidth: int
    int_bitwidth: int
    int_signedness: SIGNEDNESS
    fp_mantissa_width: int
    exponent_bias: int
    _arguments: tuple[Any, ...]

    def __new__(cls, name: str) -> dtype:
        name = plain(name)
        if not cls.is_dtype(name):
            raise ValueError(f"there is no dtype {name!r}")
        self = cls._intern(name, name)
        if name in _FLOATS:
            self.primitive_bitwidth, self.fp_mantissa_width, self.exponent_bias = _FLOATS[name]
        elif self.is_int():
            self.primitive_bitwidth = self.int_bitwidth = int(name.partition("int")[2])
            self.int_signedness = cls.SIGNEDNESS.SIGNED if self.is_int_signed() else cls.SIGNEDNESS.UNSIGNED
        else:
            self.primitive_bitwidth = 0
        return self

    @classmethod
    def _intern(cls, name: str, *arguments: Any) -> Any:
        fresh = object.__new__(cls)
        fresh.name, fresh._arguments = name, arguments
        return _interned.setdefault((cls, *arguments), fresh)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"triton.language.{self.codegen_name()}" if type(self) is dtype else self.name

    if TYPE_CHECKING:  # is_fp32, is_int8 and the like, which are added below

        def __getattr__(self, name: str) -> Any: ...

    @property
    def ir_element(self) -> tuple[int, int]:
        """Its ll_dtype and its depth of pointers."""
        if self.name not in _BUILT:
            raise NotImplementedError(f"type {self} is not supported in this architecture; use fp8e4nv or fp8e5")
        return _BUILT.index(self.name), 0

    @property
    def scalar(self) -> dtype:
        return self

    @property
    def itemsize(self) -> int:
        return self.primitive_bitwidth // 8

    @property
    def cache_key_part(self) -> str:
        return self.name

    @staticmethod
    def is_dtype(name: str) -> bool:
        return name in _BUILT or name in _FLOATS or name == "void"

    def codegen_name(self) -> str:
        return self.name.replace("fp", "float").replace("bf", "bfloat")

    def is_fp8(self) -> bool:
        return self.name.startswith("fp8")

    def is_floating(self) -> bool:
        return self.name in _FLOATS

    def is_standard_floating(self) -> bool:
        return self.name in self.STANDARD_FP_TYPES

    def is_int_signed(self) -> bool:
        return self.name in self.SINT_TYPES

    def is_int_unsigned(self) -> bool:
        return self.name in self.UINT_TYPES

    def is_int(self) -> bool:
        return self.is_int_signed() or self.is_int_unsigned()

    def is_bool(self) -> bool:
        return self.name == "int1"

    def is_block(self) -> bool:
        return isinstance(self, block_type)

    def is_ptr(self) -> bool:
        return isinstance(self, pointer_type)

    def is_const(self) -> bool:
        return isinstance(self, pointer_type) and self.const

    def kind(self) -> KIND:
        return self.KIND.BOOLEAN if self.is_bool() else self.KIND.INTEGRAL if self.is_int() else self.KIND.FLOATING

    def get_int_max_value(self) -> int:
        return (1 << (self.int_bitwidth - self.is_int_signed())) - 1

    def get_int_min_value(self) -> int:
        return -self.get_int_max_value() - 1 if self.is_int_signed() else 0

    def with_element_ty(self, element_ty: dtype) -> dtype:
        return element_ty


for _name in {*_BUILT, *_FLOATS, "void"}:
    setattr(dtype, f"is_{_name}", lambda self, name=_name: self.name == name)


class pointer_type(dtype):
    element_ty: dtype
    address_space: int
    const: bool

    def __new__(cls, element_ty: dtype, address_space: int = 1, const: bool = False) -> pointer_type:
        element_ty = plain(element_ty)
        if not isinstance(element_ty, dtype):
            raise TypeError(f"a pointer's element_ty must be a dtype, not {element_ty!r}")
        self = cls._intern(f"{'const_' if const else ''}pointer<{element_ty}>", element_ty, address_space, const)
        self.element_ty, self.address_space, self.const = self._arguments
        self.primitive_bitwidth = 64
        return self

    @property
    def ir_element(self) -> tuple[int, int]:
        code, depth = self.element_ty.ir_element
        return code, depth + 1


class block_type(dtype):
    element_ty: dtype
    shape: tuple[int, ...]

    def __new__(cls, element_ty: dtype, shape: Sequence[int]) -> block_type:
        element_ty, shape = plain((element_ty, shape))
        if not shape:
            raise TypeError("0d block_type is forbidden")
        self = cls._intern(f"<{list(shape)}, {element_ty}>", element_ty, shape)
        self.element_ty, self.shape = self._arguments
        return self

    @property
    def ir_element(self) -> tuple[int, int]:
        return self.element_ty.ir_element

    @property
    def scalar(self) -> dtype:
        return self.element_ty

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.numel * self.element_ty.itemsize

    def get_block_shapes(self) -> tuple[int, ...]:
        return self.shape

    def with_element_ty(self, element_ty: dtype) -> dtype:
        return block_type(element_ty, self.shape)


class const:
    """Annotates a pointer that the kernel may not write through."""


BY_CODE = [dtype(name) for name in _BUILT]
int1, int8, int16, int32, int64, uint8, uint16, uint32, uint64 = BY_CODE[:9]
float16, bfloat16, float32, float64, float8e4nv, float8e5, float8e4b15 = BY_CODE[9:]
float8e4b8, float8e5b16, void = map(dtype, ["fp8e4b8", "fp8e5b16", "void"])
pi32_t = pointer_type(int32)


def get_int_dtype(bitwidth: int, signed: bool) -> dtype:
    bitwidth = plain(bitwidth)
    return dtype(f"int{bitwidth}" if signed or bitwidth == 1 else f"uint{bitwidth}")


def short_name(of: dtype) -> str:
    """As a kernel's signature spells it: i32, u1, *fp16."""
    if isinstance(of, pointer_type):
        return ("*k" if of.const else "*") + short_name(of.element_ty)
    return "u1" if of.is_bool() else of.name.replace("uint", "u").replace("int", "i")


# By Triton's, PyTorch's and NumPy's names.
_NAMED = {
    name: each
    for each in map(dtype, [*_BUILT, *_FLOATS])
    for name in (each.name, each.codegen_name(), short_name(each))
} | {"bool": int1, "i1": int1, "half": float16, "float": float32, "double": float64}
_NAMED |= {"float8_e4m3fn": float8e4nv, "float8_e5m2": float8e5}
_NAMED |= {"float8_e4m3fnuz": float8e4b8, "float8_e5m2fnuz": float8e5b16}
SHORT_NAMES = {name: short_name(each) for name, each in _NAMED.items()}


def named_dtype(name: str) -> dtype | None:
    """Reads fp32, *i8, tl.int64 and torch.float8_e4m3fn."""
    if not name.startswith("*"):
        return _NAMED.get(name.rpartition(".")[2])
    is_const = name.startswith("*k")
    element = named_dtype(name[1 + is_const :])
    return element and pointer_type(element, const=is_const)


def str_to_ty(name: str, _: Any = None) -> dtype:
    found = named_dtype(name)
    if found is None:
        raise ValueError(f"there is no type {name!r}")
    return found
