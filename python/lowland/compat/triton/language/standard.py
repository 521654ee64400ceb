from lowland.jit.host import is_power_of_two as _is_power_of_two
from lowland.jit.host import log2 as _log2
from lowland.language import *
