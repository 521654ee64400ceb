from lowland.jit.strict.names import refuse_ascend_module as _refuse

from .testing import do_bench_npu

_refuse(__name__)
