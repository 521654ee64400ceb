"""Settings that ask for what a kernel will not get. They are looked at whenever one is compiled."""

import functools
import os
import warnings

from lowland._core import cpu, runtime
from lowland.settings import choice_of, is_switched_on, text_of

# These change no result, so the program goes on.
_NOT_OBEYED = {
    "TRITON_INTERPRET": "there is no interpreter, and kernels are compiled; `lowland check` finds their faults",
    "TRITON_ALWAYS_COMPILE": "the cache is used; an empty TRITON_CACHE_DIR folder gives a fresh compile",
    "TRITON_KERNEL_DUMP": "LOWLAND_DUMP writes the stages",
    "TRITON_ENABLE_ASAN": "`lowland check` checks addresses",
}
_VECTORS = ("portable", "avx2", "avx512")
_PRODUCTS = ("avx512-vnni", "avx512-bf16", "amx")


@functools.cache
def warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def _check_instructions() -> None:
    asked = choice_of("LOWLAND_ISA", *_VECTORS, *_PRODUCTS)
    if asked and asked != (given := cpu.products() if asked in _PRODUCTS and cpu.isa() == "avx512" else cpu.isa()):
        warn_once(f"LOWLAND_ISA is {asked}, which this processor lacks; kernels use {given}")


def check_environment() -> None:
    if is_switched_on("TRITON_KERNEL_OVERRIDE"):
        raise NotImplementedError("TRITON_KERNEL_OVERRIDE is set, but kernels cannot be replaced by files of MLIR")
    for variable, instead in _NOT_OBEYED.items():
        if is_switched_on(variable):
            warn_once(f"{variable} has no effect: {instead}")
    _check_instructions()
    if text_of("TRITON_CACHE_DIR") or text_of("TRITON_HOME"):
        try:
            if not os.access(folder := runtime.cache_folder(), os.W_OK):
                warn_once(f"new kernels are not cached, since {folder} cannot be written")
        except (OSError, RuntimeError) as error:
            warn_once(f"kernels are not cached: {error}")
