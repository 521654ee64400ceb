"""Every environment variable that lowland reads or sets. `lowland info` and the manual's table come from this."""

from typing import NamedTuple


class Variables(NamedTuple):
    names: str
    choose: str
    page: str = ""  # from docs/reference


VARIABLES = (
    Variables("LOWLAND_BACKEND", "`cpu` or `cuda`, behind the `npu` device", "device.md#settings"),
    Variables(
        "LOWLAND_CUDA CUDA_VISIBLE_DEVICES",
        "that the CPU stands in for an NVIDIA GPU, for which, and for how many",
        "cuda.md",
    ),
    Variables(
        "TORCH_DISABLE_NATIVE_JIT", "nothing of lowland's: `--cuda` sets it for PyTorch", "cuda.md#what-there-is"
    ),
    Variables("LOWLAND_SOC ASCEND_RT_VISIBLE_DEVICES", "the chip that is reported, and how many", "device.md#settings"),
    Variables("LOWLAND_DEVICE_GIB", "the memory that a device reports on the CPU", "device.md#memory"),
    Variables("LOWLAND_PYTHON", "nothing: `lowland run` sets it, to tell `npu-smi` its Python"),
    Variables("LOWLAND_ENFORCE_MEMORY PYTORCH_NPU_ALLOC_CONF", "limits on a device's memory", "device.md#settings"),
    Variables("TRITON_ASCEND_ARCH", "the chip that `triton`'s driver reports, if it should differ from `LOWLAND_SOC`"),
    Variables("TORCH_DEVICE_BACKEND_AUTOLOAD", "whether `import torch` loads `torch_npu`", "device.md#settings"),
    Variables("TORCH_NPU_DEVICE_CAPABILITY", "the capability that is reported", "device.md#settings"),
    Variables(
        "CXX XDG_CACHE_HOME",
        "the C++ compiler that builds the device, and where the result is kept",
        "device.md#the-shim",
    ),
    Variables("TORCH_TRANSFER_TO_NPU", "that CUDA calls go to `npu`", "porting.md"),
    Variables("LOWLAND_CC CC", "the C compiler", "running.md#the-c-compiler"),
    Variables("LOWLAND_ISA", "fewer instructions than the processor has", "../internals/compiler.md#two-lowerings"),
    Variables("LOWLAND_NVRTC CUDA_HOME CUDA_PATH", "where NVRTC is", "gpu.md#what-it-needs"),
    Variables(
        "TRITON_CACHE_DIR TRITON_HOME LOWLAND_CACHE_SIZE", "where kernels are kept, and in how much room", "cache.md"
    ),
    Variables("TRITON_CACHE_MANAGER", "the class that keeps a library's own files there", "kernels.md"),
    Variables(
        "LOWLAND_AUTOTUNE_SECONDS TRITON_PRINT_AUTOTUNING TRITON_CACHE_AUTOTUNING",
        "the budget of tuning, and whether it is shown and remembered",
        "autotuning.md",
    ),
    Variables(
        "TRITON_DEBUG LOWLAND_LOWERING LOWLAND_DUMP",
        "assertions, the plain lowering, and dumps of each stage",
        "kernels.md#launching",
    ),
    Variables("TRITON_F32_DEFAULT", "the `input_precision` of a `dot` that gives none"),
    Variables(
        "LOWLAND_CUDA_STRICT",
        "with `0`, `--cuda` accepts kernels that Triton 3.9 refuses",
        "kernels.md#what---cuda-refuses",
    ),
    Variables("LOWLAND_LINES", "whether code carries its kernel's lines", "performance.md#perf-and-gdb"),
    Variables("ASCEND_WORK_PATH", "the folder of a trace that names none", "profiling.md"),
    Variables(
        "TRITON_ALL_BLOCKS_PARALLEL TRITON_ALLOW_NON_CONSTEXPR_GLOBALS",
        "that `lowland check` allows what Ascend allows with them",
        "check.md",
    ),
    Variables(
        "HCCL_CONNECT_TIMEOUT HCCL_EXEC_TIMEOUT HCCL_IF_IP HCCL_SOCKET_IFNAME",
        "time limits, and the network between hosts",
        "collectives.md",
    ),
    Variables(
        "HCCL_WHITELIST_DISABLE TORCH_DIST_NAN_CHECK",
        "raise if they ask for a list of allowed hosts, or for a check for NaN: `hccl` has neither",
        "collectives.md",
    ),
    Variables("LOWLAND_STORE LOWLAND_STORE_THREADS", "the store's socket, and a client's copying threads", "store.md"),
    Variables("MMC_LOCAL_CONFIG_PATH MMC_META_CONFIG_PATH", "MemCache's files", "memcache.md"),
    Variables("LOWLAND_STORE_INSECURE", "that those files may join a cluster without TLS", "store-cluster.md"),
    Variables(
        "TRITON_INTERPRET TRITON_ALWAYS_COMPILE TRITON_KERNEL_DUMP TRITON_ENABLE_ASAN", "nothing: each gets a warning"
    ),
    Variables("TRITON_KERNEL_OVERRIDE", "nothing: it raises an error"),
    Variables(
        "LOWLAND_CHECK_SETTINGS LOWLAND_EXPLAIN",
        "nothing: `lowland check` and `lowland explain` set them for child processes",
    ),
    Variables("ASCEND_HOME_PATH", "nothing: `lowland run` sets it for libraries that need one", "device.md#settings"),
)
NAMES = [name for each in VARIABLES for name in each.names.split()]
