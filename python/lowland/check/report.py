"""Gathers the findings of all the program's processes, prints them, and writes the JSON report."""

import dataclasses
import json
import os
import sys
from pathlib import Path
from typing import Any

from lowland import __version__
from lowland.check.findings import ERROR, Finding
from lowland.check.watch import FINDING_SUFFIX, KERNEL_SUFFIX, Settings

# Later versions may add fields and kinds. Anything else is a new version.
FORMAT, VERSION = "lowland-check", 1


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


class Report:
    def __init__(self, folder: Path, settings: Settings, strict: bool) -> None:
        self.folder, self.settings, self.strict = folder, settings, strict
        self.findings: dict[Path, Finding] = {}

    def print_new(self) -> None:
        fresh = [path for path in self.folder.glob("*" + FINDING_SUFFIX) if path not in self.findings]
        read = [(path.stat().st_mtime_ns, Finding(**json.loads(path.read_text())), path) for path in fresh]
        for _, finding, path in sorted(read, key=lambda each: (each[0], each[1].file, each[1].line, each[1].message)):
            finding.severity = ERROR if self.strict else finding.severity
            self.findings[path] = finding
            print(finding, file=sys.stderr, flush=True)

    @property
    def error_count(self) -> int:
        return sum(finding.severity == ERROR for finding in self.findings.values())

    def kernels(self) -> list[dict[str, Any]]:
        """Those that ran under the checker, each with the largest estimate among its specialisations."""
        records = [json.loads(path.read_text()) for path in self.folder.glob("*" + KERNEL_SUFFIX)]
        records.sort(key=lambda record: record.get("estimated_buffer_bytes", -1))
        by_place = {(record["file"], record["line"], record["name"]): record for record in records}
        return [{"estimated_buffer_bytes": None} | by_place[place] for place in sorted(by_place)]

    def summary(self) -> str:
        errors = self.error_count
        counts = f"{_counted(errors, 'error')} and {_counted(len(self.findings) - errors, 'warning')}"
        return f"lowland check: {counts} in {_counted(len(self.kernels()), 'kernel')}"

    def text(self, command: list[str], program_status: int) -> str:
        settings = {
            "races": self.settings.races,
            "nan": self.settings.nan,
            "soc": self.settings.soc,
            "strict": self.strict,
        }
        report = {
            "format": FORMAT,
            "version": VERSION,
            "lowland": __version__,
            "command": command,
            "settings": settings,
            "program_status": program_status,
            "errors": self.error_count,
            "warnings": len(self.findings) - self.error_count,
            "findings": [dataclasses.asdict(finding) for finding in self.findings.values()],
            "kernels": self.kernels(),
        }
        return json.dumps(report, indent=1) + os.linesep
