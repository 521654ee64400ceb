"""How much of the host's memory a device calls its own. Servers fill what it reports, but it is no limit."""

import functools
import math
import re
from pathlib import Path

from lowland._core import runtime
from lowland.settings import text_of

_SHARES = 3  # two go to devices, and one to the programs' other needs


def _asked_bytes() -> int | None:
    if not (asked := text_of("LOWLAND_DEVICE_GIB")):
        return None
    if not re.fullmatch(r"\d{1,6}(\.\d+)?", asked) or not float(asked):
        raise ValueError(f"LOWLAND_DEVICE_GIB is {asked!r}; expected a number of GiB, such as 16 or 0.5")
    return math.ceil(float(asked) * 2**30)


@functools.cache
def total_bytes() -> int:
    """The first call decides."""
    (available,) = re.findall(r"^MemAvailable: *(\d+)", Path("/proc/meminfo").read_text(), re.MULTILINE)
    return _asked_bytes() or min(1024 * int(available), runtime.memory_limit()) // _SHARES


def free_bytes(used: int, ranks: int) -> int:
    """Each rank is a process with a device of its own, so more than two divide the devices' shares."""
    room = total_bytes() if _asked_bytes() else total_bytes() * (_SHARES - 1) // max(ranks, _SHARES - 1)
    return max(room - used, 0)
