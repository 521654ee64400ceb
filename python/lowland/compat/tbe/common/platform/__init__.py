from tbe.common.platform import platform_info
from tbe.common.platform.platform_info import get_soc_spec, set_current_compile_soc_info
