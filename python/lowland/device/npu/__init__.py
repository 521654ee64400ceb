"""`torch.npu`, which is also `torch_npu.npu`."""

import importlib
import sys
from typing import Any

from lowland.device.npu import aclnn, amp, backends, devices, graphs, memory, random, streams, utils
from lowland.device.npu.amp.autocast_mode import (
    get_amp_supported_dtype,
    get_autocast_dtype,
    is_autocast_enabled,
    set_autocast_dtype,
    set_autocast_enabled,
)
from lowland.device.npu.backends import (
    disable_deterministic_with_backward,
    enable_deterministic_with_backward,
    enable_flash_sdp,
    enable_math_sdp,
    enable_mem_efficient_sdp,
    flash_sdp_enabled,
    math_sdp_enabled,
    mem_efficient_sdp_enabled,
    sdp_kernel,
)
from lowland.device.npu.devices import (
    _exchange_device,
    _is_in_bad_fork,
    can_device_access_peer,
    current_device,
    device,
    device_count,
    device_of,
    get_device_capability,
    get_device_limit,
    get_device_name,
    get_device_properties,
    get_soc_version,
    init,
    is_available,
    is_bf16_supported,
    is_initialized,
    set_device,
    synchronize,
)
from lowland.device.npu.graphed_callables import make_graphed_callables
from lowland.device.npu.graphs import (
    ExternalEvent,
    NPUGraph,
    graph,
    graph_pool_handle,
    graph_task_group_begin,
    graph_task_group_end,
    graph_task_update_begin,
    graph_task_update_end,
    super_kernel_scope_begin,
    super_kernel_scope_end,
)
from lowland.device.npu.marks import mstx
from lowland.device.npu.memory import (
    MemPool,
    NPUPluggableAllocator,
    empty_cache,
    get_per_process_memory_fraction,
    max_memory_allocated,
    max_memory_reserved,
    mem_get_info,
    memory_allocated,
    memory_reserved,
    memory_stats,
    memory_stats_as_nested_dict,
    memory_summary,
    reset_accumulated_memory_stats,
    reset_peak_memory_stats,
    set_per_process_memory_fraction,
    use_mem_pool,
)
from lowland.device.npu.options import config, conv, is_jit_compile_false, matmul, set_compile_mode, set_option
from lowland.device.npu.random import (
    get_rng_state,
    get_rng_state_all,
    initial_seed,
    manual_seed,
    manual_seed_all,
    seed,
    seed_all,
    set_rng_state,
    set_rng_state_all,
)
from lowland.device.npu.streams import (
    Event,
    Stream,
    StreamContext,
    current_stream,
    default_stream,
    is_current_stream_capturing,
    set_stream,
    stream,
)
from lowland.device.npu.tensor_types import tensor_types as _tensor_types
from lowland.device.npu.utils import _get_device_index, _lazy_call, ipc_collect, set_op_timeout_ms

# ruff: noqa: F401  (the names above are what this module offers)

# PyTorch looks these up by name.
_initialized = False
_lazy_init = init
_maybe_exchange_device = _exchange_device

globals().update(_tensor_types("npu"))
memory_cached = memory_reserved
max_memory_cached = max_memory_reserved
reset_max_memory_allocated = reset_max_memory_cached = reset_peak_memory_stats


def __getattr__(name: str) -> Any:
    if name == "default_generators":
        return random.generators()
    if name == "npugraph_ex":
        return importlib.import_module(name)
    raise AttributeError(f"module 'torch.npu' has no attribute {name!r}")


def publish_as(name: str) -> None:
    """Let this module and its parts be imported under another name."""
    sys.modules[name] = sys.modules[__name__]
    sys.modules[f"{name}._backends"] = sys.modules[get_soc_version.__module__]
    for part in (aclnn, amp, amp.autocast_mode, amp.grad_scaler, backends, graphs, memory, random, streams, utils):
        sys.modules[name + part.__name__.removeprefix(__name__)] = part
