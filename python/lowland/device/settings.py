"""What the environment says about the device: its back end, how many there are, and the chip that they report."""

import functools
import os
import re
from typing import Literal, NamedTuple

from lowland._core import cuda
from lowland.settings import as_switch, text_of

DEFAULT_DEVICE_COUNT = 8
MAX_DEVICE_COUNT = 64


@functools.cache
def backend() -> Literal["cpu", "cuda"]:
    """What backs the device. The first call decides, and initialises CUDA unless `LOWLAND_BACKEND` is `cpu`."""
    asked = os.environ.get("LOWLAND_BACKEND", "").strip().lower()
    if asked == "cpu" or simulated_gpu():
        return "cpu"
    if asked not in ("", "cuda"):
        raise ValueError(f"LOWLAND_BACKEND is {asked!r}; expected 'cpu' or 'cuda'")
    import torch

    if torch.version.cuda and torch.cuda.is_available():
        return "cuda"
    if asked:
        cause = "finds no GPU" if torch.version.cuda else "was built without CUDA"
        raise RuntimeError(f"LOWLAND_BACKEND is 'cuda', but PyTorch {torch.__version__} {cause}")
    return "cpu"


def _simulated_gpu_count() -> int:
    """One, since libraries spread their work over all that they find; but one for each process of `torchrun`."""
    import torch

    if "CUDA_VISIBLE_DEVICES" in os.environ:
        return len(torch.cuda._parse_visible_devices())
    return int(text_of("LOCAL_WORLD_SIZE") or 1)


def device_count() -> int:
    """How many devices the environment shows. PyTorch's count is fixed at the device's first use."""
    if simulated_gpu():
        return min(_simulated_gpu_count(), MAX_DEVICE_COUNT)
    return len(physical_ids())


def physical_ids() -> list[int]:
    """The number of the card behind each npu device."""
    listed = os.environ.get("ASCEND_RT_VISIBLE_DEVICES")
    if listed is None:
        return list(range(DEFAULT_DEVICE_COUNT))
    if listed.strip() in ("", "-1"):
        return []
    fields = [field.strip() for field in listed.strip().removesuffix(",").split(",")]
    if not all(field.isdecimal() and int(field) < MAX_DEVICE_COUNT for field in fields):
        raise ValueError(f"ASCEND_RT_VISIBLE_DEVICES is {listed!r}; expected ids below {MAX_DEVICE_COUNT}, such as 0,1")
    ids = list(map(int, fields))
    return ids if ids == sorted(set(ids)) else []  # Ascend's runtime takes only an ascending list


class Soc(NamedTuple):
    """The chip that the device reports."""

    name: str
    cube_cores: int
    vector_cores: int
    version: int  # what torch.npu.get_soc_version() gives
    chosen: bool  # whether LOWLAND_SOC was set

    @property
    def unified_buffer_bytes(self) -> int:
        """The on-chip memory of one vector core."""
        return 1024 * (248 if self.version >= 260 else 192 if self.version >= 220 else 256)


# Name: cube cores, vector cores, version. The first of each family is the one that the family's name selects.
_CHIPS = {
    "Ascend910B3": (20, 40, 223),
    "Ascend910B1": (24, 48, 220),
    "Ascend910B2": (24, 48, 221),
    "Ascend910B2C": (24, 48, 222),
    "Ascend910B4": (20, 40, 224),
    "Ascend910_9391": (24, 48, 250),
    "Ascend910_9392": (24, 48, 251),
    "Ascend910_9381": (24, 48, 252),
    "Ascend910_9382": (24, 48, 253),
    "Ascend910_9372": (20, 40, 254),
    "Ascend910_9362": (20, 40, 255),
    **{
        f"{family}{model}": (cores, 2 * cores, 260)
        for family in ("Ascend950PR_", "Ascend910_")
        for model, cores in (("9579", 28), ("9589", 32), ("9599", 36))
    },
    "Ascend310P3": (8, 8, 202),
}


def soc(wanted: str | None = None) -> Soc:
    """The chip named by `wanted` or `LOWLAND_SOC`, in full or by family (`Ascend910B`, `Ascend910_93`, `Ascend950`)."""
    asked = (os.environ.get("LOWLAND_SOC", "") if wanted is None else wanted).strip()
    for name, (cube_cores, vector_cores, version) in _CHIPS.items():
        if name.lower().startswith(asked.lower()):
            return Soc(name, cube_cores, vector_cores, version, bool(asked))
    source = "LOWLAND_SOC" if wanted is None else "the chip"
    raise ValueError(f"{source} is {asked!r}; expected one of {', '.join(sorted(_CHIPS))}, or the start of one")


def core_counts() -> tuple[int, int]:
    """Cube and vector cores. Ascend kernels launch one program a core, so a GPU reports as many as fill it."""
    chip = soc()
    if chip.chosen or backend() == "cpu":
        return chip.cube_cores, chip.vector_cores
    processors = cuda.describe(0)[2]  # asking PyTorch would make it seem that the program uses `cuda`
    return 2 * processors, 8 * processors


class Gpu(NamedTuple):
    """An NVIDIA GPU that `--cuda` can report. Sizes are in bytes, and clocks in MHz."""

    name: str
    capability: int
    multiprocessors: int
    threads_per_multiprocessor: int
    shared_memory_per_multiprocessor: int
    level_2_cache: int
    memory: int
    clock: int
    memory_clock: int
    memory_bus_bits: int

    @property
    def shared_memory_per_block(self) -> int:
        """The most that a kernel can ask for. From Ampere on, the driver keeps 1 KiB of each block."""
        return self.shared_memory_per_multiprocessor - (1024 if self.capability >= 80 else 0)


DEFAULT_GPU = "H100"
GPUS = {
    "T4": Gpu("Tesla T4", 75, 40, 1024, 64 << 10, 4 << 20, 16 << 30, 1590, 5001, 256),
    "A100": Gpu("NVIDIA A100-SXM4-80GB", 80, 108, 2048, 164 << 10, 40 << 20, 80 << 30, 1410, 1593, 5120),
    "RTX3090": Gpu("NVIDIA GeForce RTX 3090", 86, 82, 1536, 100 << 10, 6 << 20, 24 << 30, 1695, 9751, 384),
    "L4": Gpu("NVIDIA L4", 89, 58, 1536, 100 << 10, 48 << 20, 24 << 30, 2040, 6251, 192),
    "RTX4090": Gpu("NVIDIA GeForce RTX 4090", 89, 128, 1536, 100 << 10, 72 << 20, 24 << 30, 2520, 10501, 384),
    "H100": Gpu("NVIDIA H100 80GB HBM3", 90, 132, 2048, 228 << 10, 50 << 20, 80 << 30, 1980, 2619, 5120),
    "B200": Gpu("NVIDIA B200", 100, 148, 2048, 228 << 10, 126 << 20, 180 << 30, 1965, 3996, 7680),
}


def gpu_named(name: str, source: str) -> Gpu:
    """Case, blanks, dashes and underscores do not matter. `source` says where the name was given."""
    if gpu := GPUS.get(re.sub(r"[\s_-]", "", name).upper()):
        return gpu
    raise ValueError(f"{source} is {name!r}; expected one of {', '.join(GPUS)}")


def simulated_gpu() -> Gpu | None:
    """The GPU that the CPU stands in for, as `--cuda` and `LOWLAND_CUDA` ask."""
    asked = text_of("LOWLAND_CUDA")
    is_on = as_switch(asked or "0")
    if is_on is None:
        return gpu_named(asked, "LOWLAND_CUDA")
    return GPUS[DEFAULT_GPU] if is_on else None
