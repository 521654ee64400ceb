"""The limits of Ascend's chips, from their compiler's source and their documentation."""

from typing import NamedTuple

from lowland.device.settings import soc as soc_named

MOST_PROGRAMS = 65535


class Chip(NamedTuple):
    name: str
    family: str  # A2, A3 or 950
    buffer_bytes: int  # of the unified buffer, that one vector core's tiles share
    cube_cores: int
    vector_cores: int

    @property
    def is_950(self) -> bool:
        return self.family == "950"

    @property
    def memories(self) -> dict[str, int]:
        """The bytes of each that a kernel can put a buffer in."""
        kib = {"L1": 512, "L0A": 64, "L0B": 64, "L0C": 256 if self.is_950 else 128}
        return {"UB": self.buffer_bytes} | {name: size << 10 for name, size in kib.items()}


def chip_named(name: str) -> Chip:
    soc = soc_named(name)
    family = {22: "A2", 25: "A3", 26: "950"}.get(soc.version // 10)
    if not family:
        raise ValueError(f"the limits of {soc.name} are not known; expected an Ascend910B, Ascend910_93 or Ascend950")
    return Chip(soc.name, family, (248 if family == "950" else 192) << 10, soc.cube_cores, soc.vector_cores)
