from lowland.jit.host.driver import soc_name as get_ascend_arch_from_env
from lowland.jit.host.helpers import get_logger
