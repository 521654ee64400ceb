"""Compiles Python functions to kernels, and launches them."""

import importlib

from lowland.check import watch
from lowland.jit.compiled import CompiledKernel
from lowland.jit.function import JITFunction, KernelInterface, constexpr_function, jit

__all__ = ["CompiledKernel", "JITFunction", "KernelInterface", "constexpr_function", "jit"]

if watch.current:
    importlib.import_module("lowland.check.launches")  # which takes over the launches
