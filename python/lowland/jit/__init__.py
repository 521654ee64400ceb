"""Compiles Python functions to kernels, and launches them."""

import os

from lowland.jit.compiled import CompiledKernel
from lowland.jit.function import JITFunction, KernelInterface, constexpr_function, jit

__all__ = ["CompiledKernel", "JITFunction", "KernelInterface", "constexpr_function", "jit"]

if os.environ.get("LOWLAND_CHECK"):
    from lowland.check.launches import install

    install()
