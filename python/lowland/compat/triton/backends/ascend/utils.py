from lowland.jit.driver import soc_name as get_ascend_arch_from_env
from lowland.jit.host import get_logger
