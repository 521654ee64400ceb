"""Switches of Huawei's operator compiler and storage formats. They are remembered, and change no result."""

from types import SimpleNamespace

config = SimpleNamespace(allow_internal_format=False)
matmul = SimpleNamespace(allow_hf32=False)
conv = SimpleNamespace(allow_hf32=True)

_options: dict[str, object] = {"jit_compile": False}
_CHOICES = {
    "ACL_AICORE_NUM": [str(cores) for cores in range(1, 33)],
    "ACL_OP_COMPILER_CACHE_MODE": ["disable", "enable", "force"],
    "ACL_OP_DEBUG_LEVEL": list("01234"),
    "ACL_OP_SELECT_IMPL_MODE": ["high_performance", "high_precision"],
    "ACL_PRECISION_MODE": ["allow_fp32_to_fp16", "must_keep_origin_dtype"],
}


def set_option(option: dict[str, object]) -> None:
    if not isinstance(option, dict):
        raise TypeError(f"npu options must be a dict, not {type(option).__name__}")
    for name, value in option.items():
        if name in _CHOICES and str(value) not in _CHOICES[name]:
            raise ValueError(f"the option {name} is {value!r}; expected one of {', '.join(_CHOICES[name])}")
    _options.update(option)


def get_option(name: str) -> bytes | None:
    if name == "ALLOW_INTERNAL_FORMAT":
        return b"enable" if config.allow_internal_format else b"disable"
    return str(_options[name]).encode() if name in _options else None


def set_compile_mode(jit_compile: bool = False) -> None:
    _options["jit_compile"] = jit_compile


def is_jit_compile_false() -> bool:
    return not _options["jit_compile"]
