"""Requests that threads carry out, for Gloo's messages, whose waits nothing can interrupt."""

import threading
from collections import deque
from collections.abc import Callable, Hashable


class BackgroundRequest:
    def __init__(self, job: Callable[[], None], on_interrupt: Callable[[], None]) -> None:
        self._job, self._on_interrupt = job, on_interrupt
        self._finished = threading.Event()
        self._error: Exception | None = None

    def run(self) -> None:
        try:
            self._job()
        except Exception as error:
            self._error = error
        del self._job
        self._finished.set()

    def wait(self) -> bool:
        try:
            self._finished.wait()
        except BaseException:
            self._on_interrupt()
            raise
        return self.test()

    def test(self) -> bool:
        finished = self._finished.is_set()
        if self._error:
            raise self._error
        return finished


class OrderedThreads:
    """Runs the requests of each key in order, on a thread that lasts while the key has any."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._queues: dict[Hashable, tuple[deque[BackgroundRequest], threading.Thread]] = {}

    def submit(self, key: Hashable, request: BackgroundRequest) -> None:
        with self._lock:
            if key not in self._queues:
                thread = threading.Thread(target=self._work, args=(key,), name="lowland-hccl-message", daemon=True)
                self._queues[key] = deque(), thread
                thread.start()
            self._queues[key][0].append(request)

    def join(self, timeout: float) -> None:
        for _, thread in list(self._queues.values()):
            thread.join(timeout)

    def _work(self, key: Hashable) -> None:
        while True:
            with self._lock:
                if not (queue := self._queues[key][0]):
                    del self._queues[key]
                    return
                request = queue.popleft()
            request.run()
