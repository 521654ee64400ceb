from lowland.jit.ahead import GPUTarget
from lowland.jit.host.backends import BaseBackend
