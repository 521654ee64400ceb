"""How to run a suite, and why some of its cases fail or do not run. The rules of known suites are in rules/."""

import dataclasses
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path

from tools.conformance.outcomes import EXCUSED, FAILURES, GAP, Outcome, file_of, function_of

_KNOWN = Path(__file__).with_name("rules")


@dataclasses.dataclass
class Exclusion:
    """Without `error` the cases never run. With it they run, and are excused only if they fail in that way."""

    cases: list[str]  # files, functions or cases; * is the only wildcard
    reason: str
    error: str | None = None
    gap: bool = False  # the cause is something that lowland lacks

    def __post_init__(self) -> None:
        if not isinstance(self.cases, list) or not self.reason.strip():
            raise ValueError(f"an exclusion needs a list of cases and a reason: {self.cases}")
        self.reason = " ".join(self.reason.split())
        self._names = re.compile("|".join(re.escape(name).replace(r"\*", ".*") for name in self.cases))
        self._error = re.compile(self.error or "", re.DOTALL)

    @property
    def kind(self) -> str:
        return GAP if self.gap else EXCUSED

    def covers(self, case: str) -> bool:
        return any(map(self._names.fullmatch, (file_of(case), function_of(case), case)))

    def excuses(self, case: str, outcome: Outcome) -> bool:
        return outcome.kind in FAILURES and self.covers(case) and bool(self._error.search(outcome.message))


@dataclasses.dataclass
class Suite:
    folder: Path
    tests: Sequence[str] = ("test_*.py",)
    scripts: Sequence[str] = ()  # each is one case, which passes by running to its end
    pytest_arguments: Sequence[str] = ()
    paths: Sequence[str] = ()  # where the project's own packages are, from the folder
    environment: dict[str, str] = dataclasses.field(default_factory=dict)
    cuda: bool = False  # it is written for an NVIDIA GPU, and runs as with `lowland run --cuda`
    setup: str = ""  # a function of surroundings.py
    imports: Sequence[str] = ()  # modules that are imported once, before the first file
    exclusions: Sequence[Exclusion] = ()

    @classmethod
    def at(cls, folder: Path, rules: Path | None = None) -> "Suite":
        """A known suite is recognised by how its folder's path ends. Any other is plain pytest, with no exclusions."""
        if not folder.is_dir():
            raise ValueError(f"{folder} is not a folder")
        for path in [rules] if rules else sorted(_KNOWN.glob("*.toml")):
            try:
                fields = tomllib.loads(path.read_text())
                ending = fields.pop("folder", "")
                if rules or (ending and folder.resolve().match(ending)):
                    exclusions = [Exclusion(**entry) for entry in fields.pop("exclude", [])]
                    return cls(folder.resolve(), exclusions=exclusions, **fields)
            except (TypeError, ValueError, re.error) as error:
                raise ValueError(f"{path}: {error}") from error
        return cls(folder.resolve())

    def _matching(self, patterns: Sequence[str]) -> set[str]:
        return {str(path.relative_to(self.folder)) for pattern in patterns for path in self.folder.glob(pattern)}

    def files(self) -> list[str]:
        return sorted(self._matching([*self.tests, *self.scripts]))

    def is_script(self, file: str) -> bool:
        return file in self._matching(self.scripts)

    def exclusion(self, case: str) -> Outcome | None:
        rules = (each for each in self.exclusions if each.error is None and each.covers(case))
        return next((Outcome(each.kind, each.reason) for each in rules), None)

    def judge(self, case: str, outcome: Outcome) -> Outcome:
        for each in self.exclusions:
            if each.excuses(case, outcome):
                return Outcome(each.kind, f"{each.reason}\n{outcome.message}", outcome.seconds)
        return outcome
