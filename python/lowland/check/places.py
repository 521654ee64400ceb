"""Lines of a kernel's source."""

from typing import Any

from lowland.check.findings import Line
from lowland.jit.function import JITFunction
from lowland.language.session import Site


def definition_of(function: JITFunction[Any]) -> Line:
    return Line(function.source.filename, function.source.first_line)


def line_of(site: Site | None, function: JITFunction[Any]) -> Line:
    return (
        Line(site.source.filename, site.source.first_line + site.node.lineno - 1) if site else definition_of(function)
    )
