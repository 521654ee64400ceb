from lowland.profiler import *
from lowland.profiler import _ExperimentalConfig
from torch_npu.profiler import dynamic_profile
