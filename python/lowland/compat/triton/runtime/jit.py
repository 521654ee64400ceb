from lowland.jit import JITFunction, KernelInterface, constexpr_function, jit
from lowland.jit.arguments import MockTensor, TensorWrapper, reinterpret
from lowland.jit.function import ConstexprFunction, JITCallable, KernelParam
from lowland.language.dtypes import SHORT_NAMES as type_canonicalisation_dict
