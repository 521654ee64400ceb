from lowland.jit import JITFunction, KernelInterface
from lowland.jit.errors import OutOfResources, PTXASError
from lowland.jit.host.driver import driver
from lowland.tuning import Autotuner, Config, Heuristics, autotune, heuristics
from lowland.tuning.grids import block_configs as get_autotune_cube_config
from lowland.tuning.grids import block_configs as get_autotune_cv_config
from lowland.tuning.grids import block_configs as get_autotune_vector_config
