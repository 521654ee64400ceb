from . import ascend, cann, cuda, kernels, libdevice
