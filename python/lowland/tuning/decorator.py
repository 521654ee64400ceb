"""`triton.autotune`, with Ascend's additions."""

from collections.abc import Callable, Iterable
from typing import Any

from lowland.tuning.auto_tiling import AutoTilingTuner
from lowland.tuning.autotuner import Autotuner
from lowland.tuning.config import Config


def autotune(
    configs: Iterable[Config] | None,
    key: Any,
    prune_configs_by: dict[str, Any] | None = None,
    reset_to_zero: Iterable[str] | None = None,
    restore_value: Iterable[str] | None = None,
    pre_hook: Callable[..., Any] | None = None,
    post_hook: Callable[..., Any] | None = None,
    warmup: float | None = None,
    rep: float | None = None,
    use_cuda_graph: bool = False,
    do_bench: Callable[..., Any] | None = None,
    cache_results: bool | None = None,
    *,
    hints: dict[str, Any] | None = None,
    auto_prof_dir: str | None = None,
) -> Callable[[Any], Autotuner]:
    """Decorate a kernel so that it runs with the fastest of `configs`, found anew for each value of the arguments
    named in `key`. With no configurations, block sizes that the caller leaves out are invented, as on Ascend.

    Tuning launches the kernel many times, on copies of what it writes.
    """
    configs = list(configs or ())
    shared = (configs, key, reset_to_zero, restore_value, pre_hook, post_hook, prune_configs_by, warmup, rep)

    def decorate(fn: Any) -> Autotuner:
        if configs and not hints and not isinstance(key, dict):
            return Autotuner(fn, fn.arg_names, *shared, use_cuda_graph, do_bench, cache_results)
        return AutoTilingTuner(fn, fn.arg_names, *shared, use_cuda_graph, do_bench, cache_results, hints=hints)

    return decorate
