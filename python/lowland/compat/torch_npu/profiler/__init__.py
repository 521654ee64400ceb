from lowland.device.profiler import *
from lowland.device.profiler import _ExperimentalConfig
from torch_npu.profiler import dynamic_profile
