from lowland.jit.strict.names import refuse_ascend_module as _refuse

from . import extension, libdevice

_refuse(__name__)
