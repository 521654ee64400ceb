from lowland.jit.strict.names import refuse_ascend_module as _refuse

_refuse(__name__)
