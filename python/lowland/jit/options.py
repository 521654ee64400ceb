"""The keywords of a launch that are not the kernel's arguments."""

import os
from typing import Any, NamedTuple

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
_IGNORED_PREFIXES = ("enable_", "disable_", "optimize_")


def option_number(name: str) -> int | None:
    """What stands for the option in a specialisation's key, or None if it has no effect."""
    if name in _OBEYED:
        return _OBEYED.index(name)
    if name in _IGNORED or name.startswith(_IGNORED_PREFIXES):
        return None
    raise KeyError(f"Keyword argument {name} was specified but unrecognised: it is no parameter and no launch option")


def is_switched_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() not in ("", "0", "false", "off", "no")


class Options(NamedTuple):
    num_warps: int | None
    num_stages: int | None
    num_ctas: int | None
    debug: bool
    lowering: str

    @classmethod
    def read(cls, given: dict[str, Any], debug: bool | None) -> "Options":
        lowering = given.get("lowering") or os.environ.get("LOWLAND_LOWERING") or "fast"
        if lowering not in ("fast", "plain"):
            raise ValueError(f"the lowering is {lowering!r}; expected 'fast' or 'plain'")
        counts = [None if given.get(name) is None else int(given[name]) for name in _OBEYED[:3]]
        debug = debug if given.get("debug") is None else given["debug"]
        return cls(counts[0], counts[1], counts[2], bool(debug) or is_switched_on("TRITON_DEBUG"), lowering)
