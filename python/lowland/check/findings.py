"""A finding and the line that it stands at, as they are printed and as they are stored."""

from __future__ import annotations

import dataclasses
import linecache
import os
import sys
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from lowland.jit.function import JITFunction
    from lowland.language.session import Site

ERROR, WARNING = "error", "warning"

_OUR_FOLDER = os.path.dirname(os.path.dirname(os.path.realpath(__file__))) + os.sep


class Line(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        relative = os.path.relpath(self.file) if os.path.isabs(self.file) else self.file
        return f"{self.file if relative.startswith(os.pardir) else relative}:{self.line}"

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.line).strip()


def is_ours(file: str) -> bool:
    return os.path.realpath(file).startswith(_OUR_FOLDER)


def calling_line() -> Line:
    """The innermost line on the stack that is neither lowland's nor PyTorch's."""
    frame = sys._getframe(1)
    while frame.f_back and (
        is_ours(frame.f_code.co_filename) or frame.f_globals.get("__name__", "").startswith("torch.")
    ):
        frame = frame.f_back
    return Line(frame.f_code.co_filename, frame.f_lineno)


def definition_of(function: JITFunction[Any]) -> Line:
    return Line(function.source.filename, function.source.first_line)


def line_of(site: Site | None, function: JITFunction[Any]) -> Line:
    return Line(site.source.filename, site.source.line_of(site.node)) if site else definition_of(function)


@dataclasses.dataclass
class Finding:
    kind: str
    severity: str
    message: str
    file: str
    line: int
    source: str
    kernel: str | None
    details: dict[str, Any]
    notes: list[str]
    launched_at: dict[str, Any] | None
    test: str | None

    def __str__(self) -> str:
        subject = f"{self.kernel}: " if self.kernel else ""
        head = f"{Line(self.file, self.line)}: {self.severity}: {subject}{self.message} [{self.kind}]"
        launch = self.launched_at and Line(**self.launched_at)
        context = [f"launched at {launch}"] if launch and launch != (self.file, self.line) else []
        context += [f"during {self.test}"] if self.test else []
        lines = [f"| {self.source}" if self.source else "", *self.notes, ", ".join(context)]
        return "\n    ".join([head, *filter(None, lines)])
