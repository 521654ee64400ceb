from builtins import slice, tuple

from lowland.jit import constexpr_function  # Triton 3.4 had it here
from lowland.language import *

# Triton-Ascend 3.2 had these here.
from lowland.language.ascend import (
    compile_hint,
    extract_slice,
    get_element,
    insert_slice,
    multibuffer,
    parallel,
    sync_block_all,
    sync_block_set,
    sync_block_wait,
)
from lowland.language.libdevice import extern_elementwise

from . import core, extra, standard, target_info
from .extra import libdevice

# These bind the two submodules here, in the place of lowland's own of the same names.
from .math import tanh
from .random import rand

_experimental_make_tensor_descriptor = make_tensor_descriptor
