"""Runs a group's calls one at a time, in the order in which they were made."""

import threading
from collections import deque
from collections.abc import Callable

_IDLE_SECONDS = 2.0
_calling_back: list[tuple[int, "Lane"]] = []  # the threads that are inside a callback, and whose it is


def _in_callback(of: "Lane | None" = None) -> bool:
    return any(thread == threading.get_ident() and of in (None, lane) for thread, lane in _calling_back.copy())


class Task:
    """A call that has been queued."""

    def __init__(self, lane: "Lane", job: Callable[[], None]) -> None:
        self._lane = lane
        self.job: Callable[[], None] | None = job
        self.error: BaseException | None = None
        self.finished = threading.Event()
        self.callbacks: list[Callable[[], None]] = []

    def wait(self) -> bool:
        if not self.finished.is_set():
            self._lane.wait_for(self)
        self._lane.unclaimed.pop(self, None)
        return self.test()

    def test(self) -> bool:
        finished = self.finished.is_set()
        if finished and self.error:
            raise self.error
        return finished

    def when_finished(self, callback: Callable[[], None]) -> None:
        self._lane.call_after(self, callback)


class Lane:
    """A thread runs the queue, and ends when it has been idle for a while.

    With `callers_help`, a thread that waits for a task runs it instead, if it has not begun. That saves two switches of
    thread, and suits jobs that Ctrl-C can interrupt.
    """

    def __init__(self, callers_help: bool, on_interrupt: Callable[[], None]) -> None:
        self._callers_help, self._on_interrupt = callers_help, on_interrupt
        self.tasks: deque[Task] = deque()  # the first stays here while it runs
        self.unclaimed: dict[Task, None] = {}  # asynchronous tasks that may yet fail, or whose failure nobody has heard
        self.turn = threading.Lock()
        self._changed = threading.Condition()
        self._worker: threading.Thread | None = None
        self._unsettled = 0  # callbacks that are registered and have not returned
        self._runner: int | None = None  # the thread that is inside a task
        self._closing = False

    def try_turn(self) -> bool:
        """Take `turn` if a call may run at once on this thread. The caller releases it."""
        return self._callers_help and not self.tasks and not self._unsettled and self.turn.acquire(False)

    def run(self, job: Callable[[], None]) -> None:
        if not self.try_turn():
            self.submit(job, asynchronous=False).wait()
            return
        try:
            job()
        finally:
            self.turn.release()

    def submit(self, job: Callable[[], None], asynchronous: bool = True) -> Task:
        task = Task(self, job)
        in_callback = _in_callback(self)
        with self._changed:
            # A callback may make calls of its own, as PowerSGD's do. They must precede this one on every rank, whether
            # the callback runs early or late.
            while self._unsettled and not in_callback:
                self._changed.wait()
            if asynchronous:
                self.unclaimed[task] = None
            self.tasks.append(task)
            self._changed.notify_all()
            if not self._worker:
                self._worker = threading.Thread(target=self._work, name="lowland-hccl", daemon=True)
                self._worker.start()
        while in_callback and not task.finished.is_set():  # the callback may wait for it, on the worker itself
            self._run_next(task, blocking=True)
        return task

    def call_after(self, task: Task, callback: Callable[[], None]) -> None:
        with self._changed:
            if not task.finished.is_set():
                task.callbacks.append(callback)
                self._unsettled += 1
                return
        callback()

    def wait_for(self, task: Task) -> None:
        try:
            while self._callers_help and not task.finished.is_set() and self._run_next(task, blocking=False):
                pass
            task.finished.wait()
        except BaseException:
            self._on_interrupt()
            raise

    def drain(self) -> None:
        """Wait for the asynchronous tasks so far, and for the callbacks that continue their work."""
        if self._runner == threading.get_ident():  # a signal handler inside a task
            return
        for task in self.unclaimed.copy():
            while _in_callback() and not task.finished.is_set():  # the lane's thread may be waiting likewise
                self._run_next(task, blocking=True)
            task.wait()
        if self._unsettled and not _in_callback():
            with self._changed:
                self._changed.wait_for(lambda: not self._unsettled)

    def has_work_elsewhere(self) -> bool:
        """False inside a task, as a signal handler can be: waiting for the queue there would never end."""
        return bool(self.tasks) and self._runner != threading.get_ident()

    def is_idle(self) -> bool:
        return self._worker is None

    def close(self, timeout: float | None) -> None:
        """Wait for the queue to empty and its thread to end."""
        with self._changed:
            self._closing = True
            self._changed.notify_all()
            worker = self._worker
        if worker and worker is not threading.current_thread():
            worker.join(timeout)

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self.tasks or self._closing, _IDLE_SECONDS)
                if not self.tasks:
                    self._worker = None
                    return
            self._run_next(None, blocking=True)

    def _run_next(self, goal: Task | None, blocking: bool) -> bool:
        """Run the first task, unless `goal` has finished meanwhile. False if another thread has the turn."""
        if not self.turn.acquire(blocking):
            return False
        if not self.tasks or (goal and goal.finished.is_set()):
            self.turn.release()
            return True
        task = self.tasks[0]
        try:
            self._runner = threading.get_ident()
            assert task.job
            task.job()
            self.unclaimed.pop(task, None)
        except BaseException as error:
            task.error = error
            if not isinstance(error, Exception):
                raise
        finally:
            task.job = self._runner = None
            with self._changed:
                self.tasks.popleft()
                task.finished.set()
            self.turn.release()
            self._call_back(task)
        return True

    def _call_back(self, task: Task) -> None:
        if not task.callbacks:
            return
        callbacks, task.callbacks = task.callbacks, []
        _calling_back.append((threading.get_ident(), self))
        try:
            for callback in callbacks:
                callback()
        finally:
            _calling_back.remove((threading.get_ident(), self))
            with self._changed:
                self._unsettled -= len(callbacks)
                self._changed.notify_all()
