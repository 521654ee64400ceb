from lowland.fx.scopes import limit_core_num, npu_stream_switch, npu_wait_tensor, super_kernel
