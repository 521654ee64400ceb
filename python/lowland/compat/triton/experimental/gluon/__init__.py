import functools as _functools

from lowland.jit import constexpr_function
from lowland.language.extending import aggregate, must_use_result
from lowland.tools import gluon as _gluon
from lowland.tools.gluon import GluonJITFunction, jit

__getattr__ = _functools.partial(_gluon.member, __name__)
_gluon.serve_submodules()
