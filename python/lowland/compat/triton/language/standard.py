from lowland.jit.host.helpers import is_power_of_two as _is_power_of_two
from lowland.jit.host.helpers import log2 as _log2
from lowland.language import *
