from lowland.jit.dialect_choice import strict_gpu as _strict_gpu

from . import cuda, libdevice

if not _strict_gpu():
    from . import ascend, cann, kernels
