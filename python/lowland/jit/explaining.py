"""Ties compiled code back to its kernel's lines, for `lowland explain`, debuggers and profilers."""

import linecache
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from lowland.language.session import Site
from lowland.settings import is_switched_on

# Slowest first. A line shows the last two only if it has nothing else.
_FORMS = ["scalar", "gather", "scatter", "strided", "memory", "tensor", "ahead", "vector", "index", "once"]
_LANES_ALONE = re.compile(r"\d+ lanes|in registers")


def _is_traced() -> bool:
    try:
        return "TracerPid:\t0\n" not in Path("/proc/self/status").read_text(errors="replace")
    except OSError:
        return False


def wants_lines() -> bool:
    """Line tables slow the C compiler down, so they are left out unless something is there to read them."""
    if is_switched_on("LOWLAND_EXPLAIN"):
        return True
    # perf sets its variable for what it starts.
    return is_switched_on("LOWLAND_LINES", "PERF_BUILDID_DIR" in os.environ or _is_traced())


def places_of(sites: Sequence[Site | None], first: Site) -> tuple[tuple[bytes, int], ...]:
    """The file and line of each site. One that has none gets those of `first`."""
    known = (site if site and site.source and hasattr(site.node, "lineno") else first for site in sites)
    return tuple((os.fsencode(os.path.abspath(site.source.filename)), site.source.line_of(site.node)) for site in known)


def _worth_saying(notes: set[tuple[str, str]]) -> list[tuple[str, str]]:
    ranked = sorted(notes, key=lambda note: (_FORMS.index(note[0]), note[1].startswith("folded"), note[1]))
    particular = [(form, why) for form, why in ranked if form not in _FORMS[-2:] and not _LANES_ALONE.fullmatch(why)]
    return particular or ranked[:1]


def print_explanation(title: str, places: Sequence[tuple[bytes, int]], explanation: str) -> None:
    notes: dict[tuple[bytes, int], set[tuple[str, str]]] = {}
    for site, form, why in (row.split("\t") for row in explanation.splitlines()):
        if places[int(site)] != places[0]:
            notes.setdefault(places[int(site)], set()).add((form, why))
    lines, shown = [f"\n{title}"], b""
    for file, number in sorted(notes, key=lambda place: (place[0] != places[0][0], place)):
        if file != shown:
            lines.append(os.fsdecode(shown := file))
        lines.append(f"{number:5}  {linecache.getline(os.fsdecode(file), number).strip()}")
        lines += [f"{'':11}{form:8} {why}" for form, why in _worth_saying(notes[file, number])]
    sys.stderr.write("\n".join(lines) + "\n")
