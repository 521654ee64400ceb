"""Block sizes and kinds of reduction for a CPU. Inductor's own are for a GPU, where many small programs are best."""

import functools
import math
from typing import Any

from lowland._core import runtime
from lowland.inductor.npu import runs_on_cpu
from lowland.jit.host.helpers import next_power_of_2
from lowland.tuning import Config

_LONGEST_ROW = 16384  # that a reduction holds whole: a few such rows fit in the second-level cache
_LEAST_TO_SPLIT = 1 << 17
_PARTS = 64  # whatever the number of threads, so that a sum is rounded alike on every machine
# Kernels with one of these are right only with the block sizes that Inductor gives them.
_CONSTRAINTS = "RSPLIT_SIZE", "combo_grid_meta", "min_xblock", "min_rblock", "tma_min_block_sizes"


def _sizes(kind: str, hints: dict[str, int], is_inner: bool, names: set[str]) -> dict[str, int] | None:
    """Hints are lengths rounded up to a power of two. No block may exceed one: an axis of length 1 has no mask."""
    if kind == "POINTWISE" and names == {"XBLOCK"}:
        return {"XBLOCK": min(hints["x"], 4096)}
    if kind == "POINTWISE" and names == {"XBLOCK", "YBLOCK"}:
        if hints["y"] <= 8:  # too few rows to fill a transposed vector
            return {"XBLOCK": min(hints["x"], 4096), "YBLOCK": 1}
        columns = min(hints["x"], 64)
        return {"XBLOCK": columns, "YBLOCK": min(hints["y"], 4096 // columns, 1024)}
    if kind == "PERSISTENT_REDUCTION" and names == {"XBLOCK"} and set(hints) == {"x", "r0_"}:
        return {"XBLOCK": 1 if hints["r0_"] >= 32 else min(hints["x"], 256)}
    if kind == "REDUCTION" and names == {"XBLOCK", "R0_BLOCK"}:
        if is_inner or hints["x"] < 8:
            return {"XBLOCK": 1, "R0_BLOCK": min(hints["r0_"], 1024)}
        share = max(hints["x"] // next_power_of_2(runtime.thread_count()), 32)  # so that each thread has a program
        return {"XBLOCK": min(hints["x"], share, 128), "R0_BLOCK": 1}
    return None


def choose_blocks(heuristics: Any) -> None:
    """One configuration a kernel, so that nothing is timed before the first result."""
    original = heuristics.cached_autotune

    @functools.wraps(original)
    def cached_autotune(hints: Any, configs: list[Config], triton_meta: Any, *arguments: Any, **keywords: Any) -> Any:
        meta, kind = keywords.get("inductor_meta") or {}, keywords.get("heuristic_type")
        if hints and kind and runs_on_cpu(triton_meta["device"].type) and not any(map(meta.get, _CONSTRAINTS)):
            is_inner = meta.get("reduction_hint") != heuristics.ReductionHint.OUTER
            if sizes := _sizes(kind.name, hints, is_inner, set(configs[0].kwargs)):
                is_searching = meta.get("max_autotune") or meta.get("max_autotune_pointwise")
                configs = [Config(sizes, num_stages=1), *(configs if is_searching else ())]
        return original(hints, configs, triton_meta, *arguments, **keywords)

    heuristics.cached_autotune = cached_autotune


def _reduces_across_rows(features: Any) -> bool:
    """Whether most of what the kernel reads is contiguous along the axis that is kept, and not along the reduced one.
    What is fused in front of a reduction counts too: it has one list of axes, which ends with the reduced ones."""
    from torch._inductor.loop_body import MemoryUsageType

    nodes = list(features.scheduler_nodes())
    made_here = {name for node in nodes for name in node.get_buffer_names()}
    votes = 0
    for node in nodes:
        (kept, reduced), lengths = node._body.vars, node._body.sizes[0]
        for first in range(1, 0 if reduced else len(lengths)):
            if math.prod(lengths[first:]) == features.reduction_numel and node.group[1][0] != features.numel:
                kept, reduced = kept[:first], kept[first:]
                break
        for read in node._body.memory_usage[MemoryUsageType.LOAD] if kept and reduced else ():
            index = node._body.indexing_exprs[read.index_name]
            if read.buffer_name not in made_here and index.free_symbols & set(reduced):
                votes += -1 if index.coeff(reduced[-1]) == 1 else int(index.coeff(kept[-1]) == 1)
    return votes > 0


def _is_for_cpu(features: Any) -> bool:
    return any(runs_on_cpu(node.get_device().type) for node in features.reduction_nodes())


def find_contiguous_axis(module: Any) -> None:
    """Inductor gives up on the question once there is enough work for every core, which on a CPU is nearly always."""
    original = module.SIMDKernelFeatures.get_reduction_hint

    @functools.wraps(original)
    def get_reduction_hint(features: Any, *arguments: Any, **keywords: Any) -> Any:
        if not _is_for_cpu(features):
            return original(features, *arguments, **keywords)
        hints = module.ReductionHint
        return hints.OUTER if _reduces_across_rows(features) else hints.INNER

    module.SIMDKernelFeatures.get_reduction_hint = get_reduction_hint


def choose_reductions(module: Any) -> None:
    choices = module.InductorChoices
    is_persistent, split = choices.should_use_persistent_reduction, choices.reduction_split_factor

    def should_use_persistent_reduction(features: Any, *arguments: Any, **keywords: Any) -> bool:
        if not (_is_for_cpu(features) and module.config.triton.persistent_reductions):
            return is_persistent(features, *arguments, **keywords)
        fits = module.V.graph.sizevars.statically_known_leq(features.reduction_numel, _LONGEST_ROW)
        return fits and not _reduces_across_rows(features)

    def reduction_split_factor(device: Any, length: int, results: int, *arguments: Any, **keywords: Any) -> int:
        if not runs_on_cpu(device.type):
            return split(device, length, results, *arguments, **keywords)
        return 1 if length * results < _LEAST_TO_SPLIT or length <= _LONGEST_ROW else _PARTS

    choices.should_use_persistent_reduction = staticmethod(should_use_persistent_reduction)
    choices.reduction_split_factor = staticmethod(reduction_split_factor)


def keep_scans_whole(ir: Any) -> None:
    """The programs of a split scan wait for each other, and a CPU runs few of them at once."""
    original = ir.Scan.num_splits

    def num_splits(device: Any, *arguments: Any, **keywords: Any) -> Any:
        return (ir.ReductionHint.DEFAULT, 1) if runs_on_cpu(device.type) else original(device, *arguments, **keywords)

    ir.Scan.num_splits = staticmethod(num_splits)
