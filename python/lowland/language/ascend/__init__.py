"""Ascend's additions to the language: what `triton.language.extra.cann.extension` holds."""

from lowland.language.ascend.buffers import address_space as AddressSpace
from lowland.language.ascend.buffers import address_space as ascend_address_space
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
from lowland.language.ascend.layouts import dot
from lowland.language.ascend.not_built import conv1d, conv2d, custom, sparse_gather_load_to_L1buffer
from lowland.language.ascend.transfers import (
    FixpipeDMAMode,
    FixpipeDualDstMode,
    FixpipePreQuantMode,
    FixpipePreReluMode,
    copy,
    copy_from_ub_to_l1,
    fixpipe,
)
from lowland.language.dtypes import int64
from lowland.language.elementwise import cast
from lowland.language.libdevice import atan2, finitef, isfinited
from lowland.language.loops import range as parallel
from lowland.language.reductions import sort
from lowland.language.shapes import flip

__all__ = [
    "AddressSpace",
    "CORE",
    "FixpipeDMAMode",
    "FixpipeDualDstMode",
    "FixpipePreQuantMode",
    "FixpipePreReluMode",
    "MODE",
    "PIPE",
    "SYNC_IN_VF",
    "ascend_address_space",
    "atan2",
    "cast",
    "compile_hint",
    "conv1d",
    "conv2d",
    "copy",
    "copy_from_ub_to_l1",
    "custom",
    "debug_barrier",
    "dot",
    "extract_slice",
    "finitef",
    "fixpipe",
    "flip",
    "gather_out_to_ub",
    "get_element",
    "index_put",
    "index_select_simd",
    "insert_slice",
    "int64",
    "isfinited",
    "multibuffer",
    "parallel",
    "scatter_ub_to_out",
    "scope",
    "sort",
    "sparse_gather_load_to_L1buffer",
    "sub_vec_id",
    "sub_vec_num",
    "sync_block_all",
    "sync_block_set",
    "sync_block_wait",
]
