"""Switches of Huawei's operator compiler and storage formats. They are remembered, and change no result."""

from types import SimpleNamespace

config = SimpleNamespace(allow_internal_format=False)
matmul = SimpleNamespace(allow_hf32=False)
conv = SimpleNamespace(allow_hf32=True)

_options: dict[str, object] = {"jit_compile": False}


def set_option(option: dict[str, object]) -> None:
    if not isinstance(option, dict):
        raise TypeError(f"npu options must be a dict, not {type(option).__name__}")
    _options.update(option)


def set_compile_mode(jit_compile: bool = False) -> None:
    _options["jit_compile"] = jit_compile


def is_jit_compile_false() -> bool:
    return not _options["jit_compile"]
