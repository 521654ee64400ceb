from lowland.jit.ahead import GPUTarget
