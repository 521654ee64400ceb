from lowland.jit.host.driver import cuda_capability_geq, current_target, is_cuda, is_hip
