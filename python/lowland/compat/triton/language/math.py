"""Triton 2 kept all of libdevice here, and libraries still look for it."""

from lowland.jit.strict.names import keep_upstream_math as _keep
from lowland.language.libdevice import *
from lowland.language.math import *

_keep(globals())
