from lowland.jit.host.helpers import is_power_of_two as _is_power_of_two
from lowland.jit.host.helpers import log2 as _log2
from lowland.language import *
from lowland.language import add as _sum_combine
from lowland.language import maximum as _elementwise_max
from lowland.language import minimum as _elementwise_min
from lowland.language import mul as _prod_combine
