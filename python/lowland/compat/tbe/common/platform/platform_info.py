from lowland.device.chip import get_soc_spec, set_current_compile_soc_info
