"""`torch.npu.mstx`: marks and ranges, which appear in a profile. Their stream and domain are not recorded."""

import itertools
import threading
from typing import Any

from torch.profiler import record_function

_numbers = itertools.count(1)
_started: dict[int, record_function] = {}
_pushed = threading.local()  # a stack for each domain


class mstx:
    @staticmethod
    def mark(message: str, stream: Any = None, domain: str = "default") -> None:
        mstx.range_end(mstx.range_start(message))

    @staticmethod
    def range_start(message: str, stream: Any = None, domain: str = "default") -> int:
        """The range's number, or 0 if there is no message."""
        if not (message and isinstance(message, str)):
            return 0
        number = next(_numbers)
        _started[number] = record_function(message).__enter__()
        return number

    @staticmethod
    def range_end(range_id: int, domain: str = "default") -> None:
        if started := _started.pop(range_id, None):
            started.__exit__(None, None, None)

    @staticmethod
    def range_push(message: str, stream: Any = None, domain: str = "default") -> int:
        """The range's depth, or -1 if there is no message."""
        if not (number := mstx.range_start(message)):
            return -1
        stack = vars(_pushed).setdefault(domain, [])
        stack.append(number)
        return len(stack) - 1

    @staticmethod
    def range_pop(domain: str = "default") -> int:
        if not (stack := vars(_pushed).get(domain)):
            return -1
        mstx.range_end(stack.pop())
        return len(stack)

    @staticmethod
    def annotate(message: str = "range", stream: Any = None, domain: str = "default") -> record_function:
        """A context, or a decorator."""
        return record_function(message)

    mstx_range = annotate
