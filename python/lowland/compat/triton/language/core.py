from builtins import slice, tuple

from lowland.language import *
from lowland.language.constant import plain as _constexpr_to_value
from lowland.language.constant import plain as _unwrap_if_constexpr
from lowland.language.extending import aggregate as _aggregate
from lowland.language.extending import library_builtin as builtin
from lowland.language.extending import library_builtin as extern
from lowland.language.libdevice import extern_elementwise
from lowland.language.values import method as _tensor_member_fn

CONSTEXPR_0 = constexpr(0)
