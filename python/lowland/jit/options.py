"""The keywords of a launch that are not the kernel's arguments."""

from typing import Any, NamedTuple

from lowland.settings import choice_of, is_switched_on

# These can change the code or the compiled kernel's metadata.
_OBEYED = ["num_warps", "num_stages", "num_ctas", "debug", "lowering"]
# These steer Ascend's or NVIDIA's own compiler, and change no result.
_IGNORED = set(
    """add_auto_scheduling allow_fp8e4nv allowed_dot_input_precisions arch auto_blockify_size
    auto_tile_and_bind_subblock auto_vectorize_v2_max_fused_ops_num backend_name bisheng_options cluster_dims
    compile_mode compile_on_910_95
    default_dot_input_precision deprecated_fp8_dot_operand_dtypes deprecated_fp8_dtypes extern_libs force_simt_only
    force_simt_template hfusion_enable_multiple_consumer_fusion inject_barrier_all inject_block_all
    instrumentation_mode ir_override kernel_name kpack launch_cooperative_grid launch_pdl
    limit_auto_multi_buffer_of_local_buffer limit_auto_multi_buffer_only_for_local_buffer llvm_version
    matrix_instr_nonkdim max_num_imprecise_acc_default maxnreg mix_mode multibuffer num_buffers_warp_spec
    num_consumer_groups parallel_mode prevec_max_fused_ops_num ptx_options ptx_version reg_dec_producer reg_inc_consumer
    sanitize_overflow set_workspace_multibuffer shared_mem_dynamic_size simt_stack_limit stream supported_fp8_dtypes
    sync_solver tile_mix_cube_loop tile_mix_vector_loop unit_flag use_bytecode vf_merge_level warp_size
    waves_per_eu""".split()
)
_IGNORED |= {
    f"{verb}_{name}"
    for verb, names in {
        "disable": "auto_inject_block_sync fma size_align_for_cast tightly_coupled_buffer_reuse",
        "enable": """auto_bind_sub_block auto_blockify auto_vectorize_v2 bishengir_simt_optimization cce_vf_auto_sync
            cce_vf_remove_membar drop_unit_dims flatten fp_fusion hivm_auto_cv_balance mask_fallback_conversion mixed_cv
            nd2nz_on_vector persistent reflect_ftz select_analysis simt_reorder_instruction sync_block_lock ubuf_saving
            vf_fusion warp_specialization""",
        "optimize": "dynamic_offset epilogue",
    }.items()
    for name in names.split()
}


def option_names() -> list[str]:
    return [*_OBEYED, *sorted(_IGNORED)]


def option_number(name: str) -> int | None:
    """What stands for the option in a specialisation's key, or None if it has no effect."""
    if name in _OBEYED:
        return _OBEYED.index(name)
    if name in _IGNORED:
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
