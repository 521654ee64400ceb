"""The numbers by which operators name dtypes: PyTorch's own below 256, and 256 plus ACL's number from there up."""

import torch

from lowland.device.tensors import dtype_name
from lowland.errors import ArgumentError

_TORCH_NUMBERS = {
    0: "uint8",
    1: "int8",
    2: "int16",
    3: "int32",
    4: "int64",
    5: "float16",
    6: "float32",
    7: "float64",
    11: "bool",
    12: "int8",  # qint8, quint8 and qint32: Ascend gives plain integers for them
    13: "uint8",
    14: "int32",
    15: "bfloat16",
    16: "int4",  # quint4x2
    23: "float8_e5m2",
    24: "float8_e4m3fn",
    44: "float8_e8m0fnu",
}

# torch_npu exports each under this name.
ACL_CODES = {
    "float32": 256,
    "float16": 257,
    "int8": 258,
    "int32": 259,
    "uint8": 260,
    "int16": 262,
    "uint16": 263,
    "uint32": 264,
    "int64": 265,
    "uint64": 266,
    "float64": 267,
    "bool": 268,
    "bfloat16": 283,
    "int4": 285,
    "hifloat8": 290,
    "float8_e5m2": 291,
    "float8_e4m3fn": 292,
    "float8_e8m0fnu": 293,
    "float4_e2m1fn_x2": 296,
    "float4_e1m2fn_x2": 297,
}
_NAMES = _TORCH_NUMBERS | {code: name for name, code in ACL_CODES.items()}
_QUANTISED = {torch.qint8: "int8", torch.quint8: "uint8", torch.qint32: "int32", torch.quint4x2: "int4"}

DtypeCode = int | torch.dtype | None


def name_of(code: int | torch.dtype, argument: str) -> str:
    if isinstance(code, torch.dtype):
        return _QUANTISED.get(code) or dtype_name(code)
    if code not in _NAMES:
        raise ArgumentError(f"{argument} is {code!r}, which names no dtype")
    return _NAMES[code]


def element_kind(tensor: torch.Tensor, code: DtypeCode, argument: str) -> str:
    """What the elements are: the tensor's dtype, unless `code` says that its bytes hold something else."""
    own = dtype_name(tensor.dtype)
    kind = own if code is None else name_of(code, argument)
    if kind != own and (own not in ("uint8", "int8") or "8" not in kind):
        raise ArgumentError(f"{argument} says {kind}, which a tensor of {own} cannot hold")
    return kind


def float_output(code: DtypeCode, default: torch.dtype, argument: str) -> torch.dtype:
    if code is None:
        return default
    # 0 is float32 in ACL's numbering. In PyTorch's it is uint8, which no such output can be.
    name = "float32" if code == 0 else name_of(code, argument)
    if name not in ("float16", "bfloat16", "float32"):
        raise ArgumentError(f"{argument} is {name}; expected float16, bfloat16 or float32")
    return getattr(torch, name)
