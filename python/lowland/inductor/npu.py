"""`npu` as a device that Inductor generates Triton for."""

import functools
import types
from collections.abc import Callable
from typing import Any

import torch

from lowland import device
from lowland._core import runtime
from lowland.device import shim
from lowland.device.settings import simulated_gpu
from lowland.imports import after_import


def runs_on_cpu(kind: str | None) -> bool:
    return kind == "cpu" or (kind == shim.label and device.backend() == "cpu")


def _gpu_of(where: Any) -> torch.device | None:
    return torch.npu.devices.gpu_of(where)  # type: ignore[attr-defined]


def raw_stream(index: int) -> int:
    """A launch goes to the current stream of its tensors' device, so generated code has no use for this."""
    return 0


def add_interface(module: Any) -> None:
    def forwarded(name: str) -> Any:
        return staticmethod(lambda *arguments: getattr(torch.npu, name)(*arguments))  # type: ignore[attr-defined]

    class NpuInterface(module.DeviceInterface):
        class Worker:
            current_device, set_device = forwarded("current_device"), forwarded("set_device")

            @staticmethod
            def get_device_properties(where: Any = None) -> Any:
                if gpu := _gpu_of(where):
                    return torch.cuda.get_device_properties(gpu)
                return types.SimpleNamespace(name="cpu", multi_processor_count=runtime.thread_count())

        device, synchronize = forwarded("device"), forwarded("synchronize")
        current_device, set_device = Worker.__dict__["current_device"], Worker.__dict__["set_device"]
        memory_allocated = forwarded("memory_allocated")
        get_raw_stream = staticmethod(raw_stream)
        is_gpu = is_triton_capable = is_bf16_supported = staticmethod(lambda *arguments, **keywords: True)
        exposes_streams = is_gpu  # or else generated code would not set the current device

        @staticmethod
        def exchange_device(index: int) -> int:
            return torch.npu.devices._exchange_device(index)  # type: ignore[attr-defined]

        maybe_exchange_device = exchange_device

        @staticmethod
        def device_count() -> int:
            return torch.npu.device_count() if hasattr(torch, "npu") else 0

        @classmethod
        def is_available(cls) -> bool:
            return cls.device_count() > 0

        @staticmethod
        def get_compute_capability(where: Any = None) -> int:
            gpu = _gpu_of(where)
            return module.CudaInterface.get_compute_capability(gpu) if gpu else 0

    def register(_: Any) -> None:
        if not simulated_gpu():
            module.register_interface_for_device("npu", NpuInterface)

    after_import("lowland.device.npu", register)


def count_as_accelerator(utils: Any) -> None:
    """Only then does generated code make its tensors' device the current one."""

    def count(_: Any) -> None:
        if "npu" not in utils.GPU_TYPES and not simulated_gpu():
            if torch.cuda.is_available():
                utils.get_gpu_type()  # which is remembered, and would refuse to choose between the two
            utils.GPU_TYPES.append("npu")

    after_import("lowland.device.npu", count)
    is_big_gpu = utils.is_big_gpu

    @functools.wraps(is_big_gpu)
    def suits_templates(where: int | torch.device = 0) -> bool:
        kind = where.type if isinstance(where, torch.device) else utils.get_gpu_type()
        return runs_on_cpu(kind) or is_big_gpu(where)

    utils.is_big_gpu = suits_templates


def add_statements(common: Any) -> None:
    class NpuStatements(common.DeviceOpOverrides):
        def import_get_raw_stream_as(self, name: str) -> str:
            return f"from {__name__} import raw_stream as {name}"

        def set_device(self, index: int) -> str:
            return f"torch.npu.set_device({index})"

        def synchronize(self) -> str:
            return "torch.npu.synchronize()"

        def device_guard(self, index: int) -> str:
            return f"torch.npu.device({index})"

    # Before 2.11 any entry would be taken as a sign that PyTorch's own are there.
    def register(_: Any) -> None:
        common.get_device_op_overrides("cpu")
        common.register_device_op_overrides("npu", NpuStatements())

    after_import("torch._inductor.graph", register)


def add_scheduling(triton: Any) -> None:
    def register(wrapper: Any) -> None:
        from torch._inductor.codegen.common import register_backend_for_device

        register_backend_for_device("npu", triton.TritonScheduling, wrapper.PythonWrapperCodegen)

    after_import("torch._inductor.codegen.wrapper", register)


def add_timer(benchmarking: Any) -> None:
    """Whatever is not `cpu` is timed with CUDA's events."""

    def on_host(timer: Any, work: Callable[[], Any], *arguments: Any, **keywords: Any) -> float:
        return timer.benchmark_cpu(work, warmup=2, rep=20)

    def either(original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def benchmark_gpu(*arguments: Any, **keywords: Any) -> Any:
            is_npu_on_cpu = shim.started() and runs_on_cpu("npu") and not torch.cuda.is_initialized()
            return (on_host if is_npu_on_cpu or runs_on_cpu("cuda") else original)(*arguments, **keywords)

        return benchmark_gpu

    for kind in vars(benchmarking).values():
        if isinstance(kind, type) and "benchmark_gpu" in vars(kind):
            kind.benchmark_gpu = either(kind.benchmark_gpu)  # type: ignore[attr-defined]


def pass_through_autocast(package: Any) -> None:
    """Higher-order operators, of which a launch in a graph is one, do so for PyTorch's own devices only."""
    key, ops = torch._C._dispatch_key_parse("AutocastPrivateUse1"), torch._ops
    ops._HIGHER_ORDER_OP_DEFAULT_FALLTHROUGH_DISPATCH_KEYS.append(key)
    for operator in ops._higher_order_ops.values():
        if key not in operator.py_kernels:
            operator.fallthrough(key)


def key_by_backend(codecache: Any) -> None:
    """A graph for `npu` is compiled for what backs it, which its tensors do not show."""
    original = codecache.FxGraphHashDetails.__init__

    @functools.wraps(original)
    def initialise(details: Any, *arguments: Any, **keywords: Any) -> None:
        original(details, *arguments, **keywords)
        details.npu_backend = device.backend() if shim.started() else None

    codecache.FxGraphHashDetails.__init__ = initialise
