"""Makes lowland the Triton of `torch.compile`. Each part of PyTorch is changed as it is imported, and none is
imported for that, since they take seconds."""

import functools
import pkgutil
from typing import Any

from lowland.imports import after_import

_CHANGES = {
    "torch._decomp.decompositions": "layouts:save_statistics_as_backing",
    "torch._dynamo.device_interface": "npu:add_interface",
    "torch._dynamo.guards": "cuda:allocate_through_dispatcher",
    "torch._dynamo.variables.functions": "launches:vet_in_dynamo",
    "torch._higher_order_ops": "npu:pass_through_autocast",
    "torch._higher_order_ops.flex_attention": "templates:autocast_flex_attention",
    "torch._higher_order_ops.triton_kernel_wrap": "launches:analyse_with_lowland",
    "torch._inductor.async_compile": "binaries:load_in_threads",
    "torch._inductor.choices": "blocks:choose_reductions templates:use_backing_tiles",
    "torch._inductor.codecache": "npu:key_by_backend",
    "torch._inductor.codegen.common": "npu:add_statements",
    "torch._inductor.codegen.simd_kernel_features": "blocks:find_contiguous_axis",
    "torch._inductor.codegen.triton": "npu:add_scheduling",
    "torch._inductor.codegen.wrapper": "binaries:load_while_generating references:refer_to_kernels",
    "torch._inductor.cudagraph_utils": "cuda:skip_graphs",
    "torch._inductor.compile_fx": "attention:keep_whole",
    "torch._inductor.heuristics.registry": "templates:use_backing_products",
    "torch._inductor.ir": "blocks:keep_scans_whole layouts:enforce_strides products:route_products",
    "torch._inductor.kernel.flex.flex_decoding": "templates:split_decoding_by_threads",
    "torch._inductor.runtime.benchmarking": "npu:add_timer",
    "torch._inductor.runtime.triton_helpers": "helpers:replace_reductions",
    "torch._inductor.runtime.triton_heuristics": "binaries:compile_with_lowland blocks:choose_blocks",
    "torch._inductor.template_heuristics.registry": "templates:use_backing_products",
    "torch._inductor.utils": "npu:count_as_accelerator",
    "torch._meta_registrations": "layouts:hint_backing",
    "torch._subclasses.fake_impls": "layouts:convolve_as_backing",
    "torch._subclasses.fake_tensor": "layouts:fall_back_on_zeros",
    "torch.nn.attention.flex_attention": "templates:allow_flex_attention",
}


def _apply(changes: str, module: Any) -> None:
    for change in changes.split():
        pkgutil.resolve_name(f"{__name__}.{change}")(module)


@functools.cache
def install() -> None:
    """Called as `triton` is imported, which PyTorch's compiler does first of all."""
    for name, changes in _CHANGES.items():
        after_import(name, functools.partial(_apply, changes))
