from lowland.jit import JITFunction, KernelInterface
from lowland.jit.errors import InterpreterError, OutOfResources
from lowland.jit.stand_ins import MockTensor, TensorWrapper, reinterpret
from lowland.tuning import Autotuner, Config, Heuristics, autotune, heuristics

from . import autotuner, cache, errors, jit
from .driver import driver
