def _refuse(*arguments, **keywords):
    raise NotImplementedError("dynamic_profile needs Huawei's monitoring daemon; use torch_npu.profiler.profile")


init = start = step = set_state = _refuse
