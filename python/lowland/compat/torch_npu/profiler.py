from lowland.device.profiler import *
from lowland.device.profiler import _ExperimentalConfig
