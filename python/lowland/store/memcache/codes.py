"""MemCache's numbers, and the one place where the reason behind a code is told."""

import enum
import logging

from lowland._core import store as core


class BmCopyType(enum.IntEnum):
    L2G = 0
    G2L = 1
    G2H = 2
    H2G = 3
    AUTO = 9


L2G, G2L, G2H, H2G, AUTO = BmCopyType.L2G, BmCopyType.G2L, BmCopyType.G2H, BmCopyType.H2G, BmCopyType.AUTO
HBM, DRAM, SSD = 0, 1, 2

OK = 0
FAILED = -1
BAD_ARGUMENT = -3000
TIMED_OUT = -3004
NO_SUCH_OBJECT = -3007
NOT_CONNECTED = -3017
NOT_INITIALISED = -3019
WRONG_STATE = -3101
UNKNOWN_KEY = -3102
LEASE_EXPIRED = -3106


Table = tuple[int, ...]
BAD_KEY = 255  # stands among the store's outcomes for a key that was not sent


def _table(**codes: int) -> Table:
    by_outcome = {core.DONE: OK, BAD_KEY: BAD_ARGUMENT} | {getattr(core, name): code for name, code in codes.items()}
    return tuple(by_outcome.get(outcome, FAILED) for outcome in range(256))


# The code for each of the store's outcomes, by the kind of call.
OF_COPY = _table(DUPLICATE=OK)
OF_BATCH_GET = _table(MISSING=NO_SUCH_OBJECT, UNFINISHED=NO_SUCH_OBJECT)
OF_EXISTS = _table(DONE=1, MISSING=0, UNFINISHED=0)
OF_MOVE = _table(MISSING=OK, UNFINISHED=OK)
OF_LOOKUP = _table(MISSING=UNKNOWN_KEY, UNFINISHED=WRONG_STATE)
OF_DIRECT_COPY = _table(DUPLICATE=OK, NOT_HELD=UNKNOWN_KEY, UNFINISHED=WRONG_STATE, EXPIRED=LEASE_EXPIRED)
OF_FINISH = _table(DUPLICATE=OK, NOT_HELD=BAD_ARGUMENT, MISSING=UNKNOWN_KEY)
OF_RELEASE = _table(NOT_HELD=LEASE_EXPIRED)

_REASONS = {
    core.FULL: "no room for a value: the pool is too small, or leases and reservations fill it",
    core.WRONG_SIZE: "the size given for a key is not that of its value",
    core.NOT_HELD: "this process has neither allocated nor leased a key or address that it named",
    core.EXPIRED: "an address was read without a live lease",
    core.DISK_FAILED: "a key is gone, but its file could not be removed",
}

LOST_WRITE = (
    "a written key has no value: it had one when it was allocated, and that value has gone, "
    "or another process that was writing a part of it has given up"
)

# What a call can raise that MemCache gives a code for. A TypeError passes, as it does there.
FAILURES = (OSError, ValueError, RuntimeError, MemoryError)

log = logging.getLogger("lowland.store")
_last_told = ""


def explain(reason: object, code: int) -> int:
    """Log why a call is about to return `code`, unless the last failure had the same reason."""
    global _last_told
    if str(reason) != _last_told:
        _last_told = str(reason)
        log.warning("lowland store: %s", reason)
    return code


def explain_outcomes(outcomes: bytes) -> None:
    """Log the first kind of failure among them that is more than a miss."""
    for outcome, reason in _REASONS.items():
        if outcome in outcomes:
            explain(reason, FAILED)
            return


def of_outcomes(table: Table, outcomes: bytes) -> list[int]:
    explain_outcomes(outcomes)
    return [table[outcome] for outcome in outcomes]


def of_failure(failure: Exception, bad_argument: int = BAD_ARGUMENT) -> int:
    kinds = {
        ValueError: bad_argument,
        TimeoutError: TIMED_OUT,
        ConnectionError: NOT_CONNECTED,
    }
    return explain(failure, next((code for kind, code in kinds.items() if isinstance(failure, kind)), FAILED))


def first_failure(codes: list[int]) -> int:
    return next(filter(None, codes), OK)
