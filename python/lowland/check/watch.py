"""Whether this process is being checked, for what, and where its findings go. Importing this costs almost nothing."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import json
import os
import sys
import threading
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

from lowland.check.chips import Chip, chip_named
from lowland.check.findings import ERROR, Finding, Line, calling_line

# How `lowland check` reaches the program and its children.
VARIABLE = "LOWLAND_CHECK_SETTINGS"
FINDING_SUFFIX, KERNEL_SUFFIX = ".finding", ".kernel"

Function = TypeVar("Function", bound=Callable[..., Any])


class Settings(NamedTuple):
    races: bool = True
    nan: bool = False
    soc: str | None = None
    folder: str | None = None  # that the command watches


class Watch:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.chip: Chip | None = chip_named(settings.soc) if settings.soc else None
        self.findings: dict[tuple[Any, ...], Finding] = {}

    def report(
        self,
        kind: str,
        place: Line,
        message: str,
        *,
        severity: str = ERROR,
        kernel: str | None = None,
        subject: Any = None,
        notes: Iterable[str] = (),
        **details: Any,
    ) -> None:
        """Of the findings with one kind, place, kernel and subject, only the first counts."""
        key = (kind, *place, kernel, subject)
        if key in self.findings:
            return
        launch = calling_line()._asdict() if kernel else None
        test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0] or None
        finding = Finding(kind, severity, message, *place, place.text, kernel, details, list(notes), launch, test)
        self.findings[key] = finding
        if not self._publish(key, FINDING_SUFFIX, dataclasses.asdict(finding)):
            print(finding, file=sys.stderr)

    def note_kernel(self, **facts: Any) -> None:
        self._publish(tuple(facts.values()), KERNEL_SUFFIX, facts)

    def _publish(self, key: tuple[Any, ...], suffix: str, record: dict[str, Any]) -> bool:
        """A file that appears whole, and once among all processes. False if the command has ended before us."""
        if not self.settings.folder:
            return True
        path = os.path.join(self.settings.folder, hashlib.sha256(repr(key).encode()).hexdigest())
        draft = f"{path}.{os.getpid()}.{threading.get_ident()}"
        try:
            with open(draft, "w") as file:
                json.dump(record, file)
            os.link(draft, path + suffix)
        except OSError as error:
            return isinstance(error, FileExistsError)
        return True


current = Watch(Settings(**json.loads(os.environ[VARIABLE]))) if os.environ.get(VARIABLE) else None


def has_ascend_limits(function: Function) -> Function:
    """Under --soc, each call that succeeds here is held to the function's limits in lowland.check.operators."""
    if not current or not current.chip:
        return function
    watch = current

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        from lowland.check import operators

        return operators.checked_call(watch, function, args, kwargs)

    return call  # type: ignore[return-value]


def check_dtypes() -> None:
    """Under --soc, watches this thread's calls of PyTorch's own functions from now on."""
    if current and current.chip:
        from lowland.check.dtypes import DtypeCheck

        DtypeCheck().__enter__()
