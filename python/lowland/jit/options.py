"""The keywords of a launch that are not the kernel's arguments."""

from typing import Any, NamedTuple

from lowland.jit.dialect_choice import strict_gpu
from lowland.settings import choice_of, is_switched_on

# These can change the code or the compiled kernel's metadata.
_OBEYED = ["num_warps", "num_stages", "num_ctas", "debug", "lowering"]
# The options of each vendor's Triton. But for those above, they steer its own compiler and change no result.
_COMMON = frozenset(
    """allowed_dot_input_precisions arch backend_name debug default_dot_input_precision
    deprecated_fp8_dot_operand_dtypes enable_fp_fusion extern_libs instrumentation_mode launch_cooperative_grid
    max_num_imprecise_acc_default num_ctas num_stages num_warps sanitize_overflow supported_fp8_dtypes""".split()
)
_NVIDIA = _COMMON | frozenset(
    """clc enable_reflect_ftz fpsan_homomorphic_casts ir_override launch_pdl maxnreg min_shared_mem ptx_options
    ptx_version sched4reg warp_size""".split()
)
# Of Triton-Ascend 3.2 and 3.6.
ASCEND_OPTIONS = _COMMON | frozenset(
    """add_auto_scheduling allow_fp8e4nv auto_blockify_size auto_tile_and_bind_subblock
    auto_vectorize_v2_max_fused_ops_num bisheng_options block_auto_contract block_batching_axis
    block_batching_backend_revision block_batching_factor block_batching_grid block_batching_implementation
    block_batching_layout block_compile_context buf_slot_num_of_crosscore buf_slot_num_of_gm buf_slot_num_of_veccore
    cluster_dims code_motion compile_mode compile_on_910_95 deprecated_fp8_dtypes disable_auto_inject_block_sync
    disable_fma disable_size_align_for_cast disable_tightly_coupled_buffer_reuse enable_auto_bind_sub_block
    enable_auto_blockify enable_auto_vectorize_v2 enable_bishengir_simt_optimization enable_buffer_insert_optimization
    enable_cce_vf_auto_sync enable_cce_vf_remove_membar enable_cross_if_fusion enable_cube_block_merge
    enable_drop_unit_dims enable_dynamic_cv_pipeline enable_flatten enable_graph_optimize enable_hivm_auto_cv_balance
    enable_hivm_batch_matmul enable_linearize enable_mask_fallback_conversion enable_mixed_cv enable_nd2nz_on_vector
    enable_outer_main_loop enable_persistent enable_preload enable_select_analysis enable_simt_reorder_instruction
    enable_sync_block_lock enable_tla_mode enable_ub_refine_opt enable_ubuf_saving enable_vf_fusion
    enable_vf_stack_limit enable_warp_specialization force_explicit_load_transpose force_simt_only force_simt_template
    graph_optimize_emit_remarks graph_optimize_max_rewrites_per_function graph_optimize_rule_mask
    graph_optimize_ub_capacity_bytes grid_num_tiles has_auto_blockify_blacklist_op
    hfusion_enable_multiple_consumer_fusion inject_barrier_all inject_block_all inter_cache_num intra_cache_num
    ir_override is_pure_simt kernel_name limit_auto_multi_buffer_buffer limit_auto_multi_buffer_of_local_buffer
    limit_auto_multi_buffer_only_for_local_buffer llvm_version load_cache_num mix_mode multibuffer multibuffer_mode
    num_buffers_warp_spec num_consumer_groups ops_reorder optimize_dynamic_offset optimize_epilogue parallel_mode
    plan_memory_strategy prevec_max_fused_ops_num profile_scratch_size reg_dec_producer reg_inc_consumer rule_mask
    set_workspace_multibuffer shared_mem_dynamic_size simt_optimization_mode simt_reorder_instruction simt_stack_limit
    storage_align stream superblock_factor sync_solver target_arch tile_mix_cube_loop tile_mix_vector_loop unit_flag
    use_bytecode vf_fusion_mode vf_merge_level warp_size""".split()
)
# AMD's, and those that upstream once had.
_OTHERS = frozenset(
    """allow_flush_denorm kpack llvm_fn_attrs matrix_instr_nonkdim schedule_hint waves_per_eu wgp_cu_mode""".split()
)


def option_names() -> list[str]:
    return sorted(_NVIDIA.union(_OBEYED, *(() if strict_gpu() else (ASCEND_OPTIONS, _OTHERS))))


def option_number(name: str) -> int | None:
    """What stands for the option in a specialisation's key, or None if it has no effect."""
    if name in _OBEYED:
        return _OBEYED.index(name)
    if name in option_names():
        return None
    raise KeyError(f"Keyword argument {name} was specified but unrecognised: it is no parameter and no launch option")


def _count(name: str, value: Any) -> int | None:
    if value is None:
        return None
    count, least = int(value), int(name != "num_stages")
    if count != value or count < least:
        raise ValueError(f"{name} is {value!r}; expected a whole number, {least} or more")
    return count


class Options(NamedTuple):
    num_warps: int | None
    num_stages: int | None
    num_ctas: int | None
    debug: bool
    lowering: str

    @classmethod
    def read(cls, given: dict[str, Any], debug: bool | None) -> "Options":
        lowering = given.get("lowering") or choice_of("LOWLAND_LOWERING", "fast", "plain") or "fast"
        if lowering not in ("fast", "plain"):
            raise ValueError(f"the lowering is {lowering!r}; expected 'fast' or 'plain'")
        counts = [_count(name, given.get(name)) for name in _OBEYED[:3]]
        debug = debug if given.get("debug") is None else given["debug"]
        return cls(counts[0], counts[1], counts[2], is_switched_on("TRITON_DEBUG") or bool(debug), lowering)
