from lowland.jit import JITFunction, KernelInterface
from lowland.jit.errors import OutOfResources, PTXASError
from lowland.tuning import Autotuner, Config, Heuristics, autotune, heuristics
