"""What CANN's `tbe.common.platform` says about the chip. Kernel libraries size their tiles by it."""

from lowland.device.settings import Soc, core_counts, soc

_chosen: Soc | None = None


def set_current_compile_soc_info(soc_version: str, core_type: str | None = "AiCore") -> str:
    """Makes `get_soc_spec` describe the named chip, in place of the device's."""
    global _chosen
    if core_type not in (None, "", "AiCore"):
        raise NotImplementedError(f"set_current_compile_soc_info: core_type {core_type!r} is not supported")
    _chosen = soc(soc_version)
    return "success"


def get_soc_spec(key: str) -> int | str:
    chip = _chosen or soc()
    cube_cores, vector_cores = (chip.cube_cores, chip.vector_cores) if _chosen else core_counts()
    facts: dict[str, int | str] = {
        "UB_SIZE": chip.unified_buffer_bytes,
        "FULL_SOC_VERSION": chip.name,
        "CORE_NUM": cube_cores,
        "CUBE_CORE_CNT": cube_cores,
        "VECTOR_CORE_CNT": vector_cores,
    }
    if key not in facts:
        raise NotImplementedError(f"get_soc_spec: {key!r} is not supported; there are {', '.join(facts)}")
    return facts[key]
