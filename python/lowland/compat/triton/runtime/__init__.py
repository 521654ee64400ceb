from lowland.jit import JITFunction, KernelInterface
from lowland.jit.arguments import MockTensor, TensorWrapper, reinterpret
from lowland.jit.errors import InterpreterError, OutOfResources

from . import cache, errors, jit
from .driver import driver
