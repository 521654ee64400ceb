from lowland.tuning import Autotuner, Config, autotune
from lowland.tuning.auto_tiling import AutoTilingTuner
from lowland.tuning.grids import get_max_configs, max_autotune
from triton.runtime.autotuner import get_autotune_cube_config, get_autotune_cv_config, get_autotune_vector_config
