from lowland.jit.host.binder import find_paths_if, get_iterable_path
from lowland.jit.host.helpers import is_power_of_two
from lowland.language import TRITON_MAX_TENSOR_NUMEL
