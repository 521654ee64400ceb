"""Ascend's additions to the language: what `triton.language.extra.cann.extension` holds."""

from lowland.language.ascend.cores import (
    CORE,
    MODE,
    PIPE,
    SYNC_IN_VF,
    compile_hint,
    debug_barrier,
    multibuffer,
    scope,
    sub_vec_id,
    sub_vec_num,
    sync_block_all,
    sync_block_set,
    sync_block_wait,
)
from lowland.language.ascend.indexing import (
    extract_slice,
    gather_out_to_ub,
    get_element,
    index_put,
    index_select_simd,
    insert_slice,
    scatter_ub_to_out,
)
from lowland.language.ascend.on_chip import copy, copy_from_ub_to_l1, custom, fixpipe
from lowland.language.elementwise import cast
from lowland.language.libdevice import atan2, finitef, isfinited
from lowland.language.loops import range as parallel
from lowland.language.reductions import sort
from lowland.language.shapes import flip

__all__ = [
    "CORE",
    "MODE",
    "PIPE",
    "SYNC_IN_VF",
    "atan2",
    "cast",
    "compile_hint",
    "copy",
    "copy_from_ub_to_l1",
    "custom",
    "debug_barrier",
    "extract_slice",
    "finitef",
    "fixpipe",
    "flip",
    "gather_out_to_ub",
    "get_element",
    "index_put",
    "index_select_simd",
    "insert_slice",
    "isfinited",
    "multibuffer",
    "parallel",
    "scatter_ub_to_out",
    "scope",
    "sort",
    "sub_vec_id",
    "sub_vec_num",
    "sync_block_all",
    "sync_block_set",
    "sync_block_wait",
]
