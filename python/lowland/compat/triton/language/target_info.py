from lowland.jit.host.driver import cuda_capability_geq, current_target, is_cuda, is_hip
from lowland.jit.host.driver import is_hip as is_hip_cdna3
from lowland.jit.host.driver import is_hip as is_hip_cdna4
from lowland.jit.host.driver import is_hip as is_hip_gfx1250
