from builtins import tuple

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

from . import core, extra, math, random, standard, target_info
from .extra import libdevice

_experimental_make_tensor_descriptor = make_tensor_descriptor
