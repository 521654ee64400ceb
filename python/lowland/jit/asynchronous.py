"""triton.AsyncCompileMode: inside it, `warmup` compiles in an executor's threads."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextvars import ContextVar
from typing import Any, Self


class FutureKernel:
    """Waits for the compiled kernel when any of its attributes is asked for."""

    def __init__(self, future: Future[Any]) -> None:
        self.future = future

    def result(self, ignore_errors: bool = False) -> Any:
        return None if ignore_errors and self.future.exception() else self.future.result()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.result(), name)


class AsyncCompileMode:
    def __init__(self, executor: Executor, *, ignore_errors: bool = False) -> None:
        self.executor, self.ignore_errors = executor, ignore_errors
        self._kernels: list[FutureKernel] = []

    def submit(self, work: Callable[[], Any]) -> FutureKernel:
        self._kernels.append(FutureKernel(self.executor.submit(work)))
        return self._kernels[-1]

    def __enter__(self) -> Self:
        if active_mode.get():
            raise RuntimeError("Another AsyncCompileMode is already active")
        active_mode.set(self)
        return self

    def __exit__(self, *failure: object) -> None:
        active_mode.set(None)
        kernels, self._kernels = self._kernels, []
        for kernel in kernels:
            kernel.result(self.ignore_errors)


active_mode: ContextVar[AsyncCompileMode | None] = ContextVar("active_mode", default=None)
