from lowland.jit import JITFunction, KernelInterface, constexpr_function, jit
from lowland.jit.function import ConstexprFunction, JITCallable, KernelParam
from lowland.jit.host.binder import mangle_type
from lowland.jit.stand_ins import MockTensor, TensorWrapper, reinterpret
from lowland.language.dtypes import SHORT_NAMES as type_canonicalisation_dict
