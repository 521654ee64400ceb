"""The codes that libraries built on torch_npu append to their own errors, such as `ERR01003 OPS invalid value`."""

import enum
import functools


class ErrCode(enum.Enum):
    SUCCESS = 0, "success"
    PARAM = 1, "invalid parameter"
    TYPE = 2, "invalid type"
    VALUE = 3, "invalid value"
    PTR = 4, "invalid pointer"
    INTERNAL = 5, "internal error"
    MEMORY = 6, "memory error"
    NOT_SUPPORT = 7, "feature not supported"
    NOT_FOUND = 8, "resource not found"
    UNAVAIL = 9, "resource unavailable"
    SYSCALL = 10, "system call failed"
    TIMEOUT = 11, "timeout error"
    PERMISSION = 12, "permission error"

    def __init__(self, code: int, msg: str) -> None:
        self.code, self.msg = code, msg


def _suffix(number: int, part: str, error: ErrCode) -> str:
    return f"\n[ERROR] ERR{number:02}{error.code:03} {part} {error.msg}"


pta_error, ops_error, dist_error, graph_error, prof_error = (
    functools.partial(_suffix, *each) for each in enumerate(("PTA", "OPS", "DIST", "GRAPH", "PROF"))
)
