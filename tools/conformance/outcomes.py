"""What became of each case, and the file that records it."""

import collections
import json
import traceback
from pathlib import Path
from typing import Any, NamedTuple

import lowland

PASSED, SKIPPED = "passed", "skipped"
WRONG, CRASH, REFUSED = FAILURES = "wrong answer", "crash", "refused"
GAP, EXCUSED = "known gap", "excused"  # a rule explains it: by something that lowland lacks, or otherwise
KINDS = PASSED, *FAILURES, GAP, EXCUSED, SKIPPED
SKIP_NOTICE = "The suite skips it: "

_FORMAT = 2
_MESSAGE_LIMIT = 3000


class Outcome(NamedTuple):
    kind: str
    message: str = ""  # the error, after a rule's reason if there is one
    seconds: float = 0.0


Outcomes = dict[str, Outcome]  # by case: pytest's node id, or the name of a file that ran or failed as a whole


def file_of(case: str) -> str:
    return case.partition("::")[0]


def function_of(case: str) -> str:
    return case.partition("[")[0]


def of_error(error: BaseException, suite: Path) -> Outcome:
    """A failed check is a wrong answer; so is an error that the test expected and did not get."""
    frames = traceback.extract_tb(error.__traceback__)
    package = Path(lowland.__file__).parent
    raised_by_lowland = bool(frames) and Path(frames[-1].filename).is_relative_to(package)
    failed_check = isinstance(error, AssertionError) or type(error).__name__ == "Failed"
    places = [
        f"{Path(frame.filename).name}:{frame.lineno}: {frame.line}"
        for frame in frames
        if Path(frame.filename).is_relative_to(suite) or frame is frames[-1]
    ]
    message = "\n".join([f"{type(error).__name__}: {error}"[:_MESSAGE_LIMIT].strip(), *places[-3:]])
    return Outcome(WRONG if failed_check and not raised_by_lowland else REFUSED, message)


def counts(outcomes: Outcomes) -> dict[str, int]:
    found = collections.Counter(outcome.kind for outcome in outcomes.values())
    return {kind: found[kind] for kind in KINDS}


def summary(outcomes: Outcomes) -> str:
    found = counts(outcomes)
    total = len(outcomes) - found[SKIPPED]
    share = f"{found[PASSED] / total:.2%} of the {total} that the suite does not skip" if total else "nothing ran"
    return ", ".join(f"{count} {kind}" for kind, count in found.items()) + f": {share}"


def save(path: Path, settings: dict[str, Any], outcomes: Outcomes) -> None:
    cases = {case: outcomes[case]._asdict() for case in sorted(outcomes)}
    record = {"format": _FORMAT, "settings": settings, "counts": counts(outcomes), "cases": cases}
    partial = path.with_name(path.name + ".partial")
    partial.write_text(json.dumps(record, indent=1) + "\n")
    partial.replace(path)


def _from_format_1(outcome: Outcome) -> Outcome:
    """It had one kind for skips, gaps and excuses, and did not record which rules were for gaps."""
    if outcome.kind != "not applicable":
        return outcome
    return outcome._replace(kind=SKIPPED if outcome.message.startswith(SKIP_NOTICE) else EXCUSED)


def load(path: Path) -> tuple[dict[str, Any], Outcomes]:
    try:
        record = json.loads(path.read_text())
        if record["format"] not in (1, _FORMAT):
            raise ValueError(f"its format is {record['format']}, and the newest known is {_FORMAT}")
        cases = {case: Outcome(**fields) for case, fields in record["cases"].items()}
        if record["format"] == 1:
            cases = {case: _from_format_1(outcome) for case, outcome in cases.items()}
        return record["settings"], cases
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise ValueError(f"{path} is not a conformance report: {error}") from error
