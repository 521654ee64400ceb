"""Compiles Python functions to kernels, and launches them."""

from lowland.jit.compiled import CompiledKernel
from lowland.jit.function import JITFunction, KernelInterface, constexpr_function, jit

__all__ = ["CompiledKernel", "JITFunction", "KernelInterface", "constexpr_function", "jit"]
