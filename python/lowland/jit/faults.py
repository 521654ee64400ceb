"""Names the line at which a kernel used an address that has no memory."""

from __future__ import annotations

import contextlib
import os
import subprocess
from collections.abc import Iterable, Sequence

from lowland.jit.slots import Slot
from lowland.language.session import READS, WRITES, Site

_OPERATIONS = (READS | WRITES, READS, WRITES)  # in the order of ll_access
_MOST_LINES_SHOWN = 12


def suspects(accesses: Iterable[tuple[Site, str]], access: int) -> dict[tuple[str, int], Site]:
    """By file and line."""
    sites = (site for site, operation in accesses if operation in _OPERATIONS[access])
    return {(os.path.abspath(site.source.filename), site.source.line_of(site.node)): site for site in sites}


def spelled(lines: Iterable[tuple[str, int]]) -> str:
    shown = sorted(lines)
    words = [
        f"{file}:{line}" if not at or file != shown[at - 1][0] else str(line) for at, (file, line) in enumerate(shown)
    ]
    return " or ".join(words[:_MOST_LINES_SHOWN]) + " or others" * (len(words) > _MOST_LINES_SHOWN)


def label(name: str, definition: str, accesses: Iterable[tuple[Site, str]], slots: Sequence[Slot]) -> bytes:
    """What the report of a fault needs if Python cannot run afterwards: see launcher/supervisor.c."""
    places = [spelled(suspects(accesses, access)) or name for access in range(len(_OPERATIONS))]
    texts = [name, definition, *places, *(slot.name * slot.is_pointer for slot in slots)]
    return b"".join(os.fsencode(text).replace(b"\1", b"?") + b"\0" for text in texts)


def lines_at(file: str, address: int) -> list[tuple[str, int]]:
    """From a shared object's line table: the outermost of the functions that are inlined there comes first."""
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        printed = subprocess.run(["addr2line", "-i", "-e", file, hex(address)], capture_output=True, check=True).stdout
        places = (line.partition(" (discriminator")[0].rpartition(":") for line in os.fsdecode(printed).splitlines())
        return [(name, int(number)) for name, _, number in places if number.isdigit()][::-1]
    return []
