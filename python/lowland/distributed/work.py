"""The handles that asynchronous calls return."""

import contextlib
import threading
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from lowland.distributed.errors import CollectiveError
from lowland.distributed.lane import Task
from lowland.distributed.transports.interface import Request

_POLL_SECONDS = 0.001


class Work(dist.Work):
    """Complete when all its requests are, and `finish` has run."""

    def __init__(
        self,
        requests: Sequence[Request],
        outputs: Sequence[Tensor],
        finish: Callable[[], None] | None = None,
        held: object = None,
    ) -> None:
        super().__init__()
        self.requests, self._outputs, self._finish = requests, outputs, finish
        self._held = held  # memory that the requests use
        self._error: Exception | None = None
        self._future: Any = None
        self._finishing = threading.Lock()

    def wait(self, timeout: timedelta | None = None) -> bool:
        if timeout:
            deadline = time.monotonic() + timeout.total_seconds()
            while not self.is_completed():
                if time.monotonic() >= deadline:
                    raise CollectiveError(
                        f"timed out after {timeout.total_seconds():g} s waiting for a call, which goes on"
                    )
                time.sleep(_POLL_SECONDS)
        for request in self.requests:
            request.wait()
        if self._finish is not None:
            with self._finishing:
                if self._finish is not None:
                    self._finish()
                self._finish = None
        return True

    def test(self) -> bool:
        return all(request.test() for request in self.requests) and self.wait()

    def is_completed(self) -> bool:
        try:
            return self.test()
        except Exception as error:
            self._error = error
            return True

    def exception(self) -> Exception | None:
        if self.is_completed() and self._error:
            with contextlib.suppress(Exception):
                self.wait()  # the program has now heard of it
        return self._error

    def is_success(self) -> bool:
        return self.exception() is None

    def synchronize(self) -> None:
        self.wait()

    def result(self) -> list[Tensor]:
        self.wait()
        return list(self._outputs)

    def get_future(self) -> Any:
        if self._future is not None:
            return self._future
        signal: torch.futures.Future[None] = torch.futures.Future()
        # Only a callback that raises gives a future an error that C++ can see, as DistributedDataParallel needs.
        self._future = signal.then(lambda _: self.result())
        if len(self.requests) == 1 and isinstance(self.requests[0], Task):
            self.requests[0].when_finished(lambda: signal.set_result(None))
        elif self.is_completed():
            signal.set_result(None)
        else:
            threading.Thread(target=signal.set_result, args=[None], name="lowland-hccl", daemon=True).start()
        return self._future


class _Done(Work):
    def wait(self, timeout: timedelta | None = None) -> bool:
        return True


# For a synchronous call, which torch.distributed waits for and drops.
DONE: Work = _Done((), ())
