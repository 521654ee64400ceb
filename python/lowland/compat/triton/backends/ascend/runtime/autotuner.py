from lowland.tuning import Autotuner, Config, autotune
from lowland.tuning.auto_tiling import AutoTilingTuner
