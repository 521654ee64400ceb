from lowland.jit.host.files import FileCacheManager, get_cache_manager
from lowland.jit.host.helpers import triton_key

from .. import knobs
