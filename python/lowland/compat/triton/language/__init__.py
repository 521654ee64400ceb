from builtins import slice, tuple
from importlib import import_module as _import_module

from lowland.jit.dialect_choice import strict_gpu as _strict_gpu
from lowland.language import *
from lowland.language.libdevice import extern_elementwise

from . import core, extra, standard, target_info

# In the place of lowland's own modules of the same names.
math, random = _import_module(".math", __name__), _import_module(".random", __name__)

if _strict_gpu():
    del tanh  # noqa: F821
    globals().pop("libdevice", None)
else:
    # Earlier releases of Triton and Triton-Ascend had these here.
    from lowland.jit import constexpr_function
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

    from .extra import libdevice

    _experimental_make_tensor_descriptor = make_tensor_descriptor
