from lowland.jit.strict.names import keep_cuda_libdevice as _keep
from lowland.language.libdevice import *

_keep(globals())
