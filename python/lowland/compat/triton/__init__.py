"""Triton's names, served by lowland."""

from lowland.inductor import install as _install
from lowland.jit import JITFunction, KernelInterface, constexpr_function, jit
from lowland.jit.ahead import compile
from lowland.jit.allocator import set_allocator
from lowland.jit.asynchronous import AsyncCompileMode, FutureKernel
from lowland.jit.errors import CompilationError, InterpreterError, OutOfResources, TritonError
from lowland.jit.host.helpers import cdiv, next_power_of_2
from lowland.jit.stand_ins import MockTensor, TensorWrapper, reinterpret
from lowland.language import must_use_result
from lowland.language.extending import aggregate
from lowland.tuning import Config, autotune, heuristics

from . import backends, compiler, errors, knobs, language, runtime, testing, tools

__version__ = "3.9.0"

_install()
