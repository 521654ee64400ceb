"""Forks a process for each job, from a parent that has paid for the imports, and outlives crashes and hangs."""

import collections
import contextlib
import multiprocessing
import os
import signal
import tempfile
import time
from collections.abc import Iterable, Iterator
from multiprocessing.connection import wait
from pathlib import Path

from tools.conformance import worker
from tools.conformance.outcomes import CRASH, REFUSED, Outcome
from tools.conformance.suite import Suite
from tools.conformance.worker import OUTPUT_KEPT, Job

_POLL_SECONDS = 0.5

Finished = Iterator[tuple[str, Outcome]]


class _Running:
    def __init__(self, suite: Suite, job: Job, seed: int) -> None:
        self.suite, self.job = suite, job
        self.listed: list[str] = []
        self.waiting: dict[str, None] = {}
        self.current: str | None = job.file  # the file itself, while it is imported
        self.has_finished_any = False
        self.heard = time.monotonic()
        self.scratch = tempfile.TemporaryDirectory(prefix="lowland-conformance-", ignore_cleanup_errors=True)
        context = multiprocessing.get_context("fork")
        self.pipe, child_end = context.Pipe(duplex=False)
        self.process = context.Process(target=worker.run, args=(suite, job, seed, child_end, self.scratch.name))
        self.process.start()
        child_end.close()

    def read(self) -> Finished:
        with contextlib.suppress(EOFError, OSError):
            while self.pipe.poll():
                step, subject, *rest = self.pipe.recv()
                self.heard = time.monotonic()
                if step == worker.STARTED:
                    self.current = subject
                elif step == worker.FINISHED:
                    yield self._finished(subject, rest[0])
                else:
                    yield from self._note_list(subject)

    def _finished(self, case: str, outcome: Outcome) -> tuple[str, Outcome]:
        self.current, self.has_finished_any = None, True
        self.waiting.pop(case, None)
        return case, self.suite.judge(case, outcome)

    def _note_list(self, cases: list[str]) -> Finished:
        # A script is its own only case, and has started already.
        self.current = self.job.file if cases == [self.job.file] and not self.job.list_only else None
        for case in cases:
            if not self.job.list_only and (excluded := self.suite.exclusion(case)):
                yield case, excluded
            else:
                self.listed.append(case)
        self.waiting = {} if self.job.list_only else dict.fromkeys(self.listed)

    def kill(self) -> None:
        assert self.process.pid
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        self.process.join()

    def blame(self, cause: str) -> Finished:
        """Account for the case in progress when the process ended, and for cases that a new one would not reach."""
        output = Path(self.scratch.name, worker.OUTPUT).read_text(errors="replace")
        start = output.find("Fatal Python error")
        output = output[start : start + OUTPUT_KEPT] if start >= 0 else output[-OUTPUT_KEPT:]
        if self.current is not None:
            yield self._finished(self.current, Outcome(CRASH, f"{cause}\n{output}".strip()))
        if not self.has_finished_any:
            for case in list(self.waiting):
                yield self._finished(case, Outcome(REFUSED, f"the file no longer gives this case\n{output}".strip()))


def _ending(code: int) -> str:
    return f"killed by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with status {code}"


class Pool:
    def __init__(self, suite: Suite, seed: int, size: int, time_limit: float) -> None:
        self.suite, self.seed, self.size, self.time_limit = suite, seed, size, time_limit
        self.listed: dict[str, list[str]] = {}  # the cases that each file gave
        self.unfinished: list[str] = []  # after an interruption: the cases, or whole files, that have no outcome

    def run(self, jobs: Iterable[Job]) -> Finished:
        queue = collections.deque(jobs)
        running: list[_Running] = []
        try:
            while queue or running:
                while queue and len(running) < self.size:
                    running.append(_Running(self.suite, queue.popleft(), self.seed))
                wait([end for each in running for end in (each.pipe, each.process.sentinel)], _POLL_SECONDS)
                for each in list(running):
                    code = each.process.exitcode
                    yield from each.read()
                    if code is None and time.monotonic() - each.heard < self.time_limit:
                        continue
                    each.kill()
                    yield from each.blame(f"took over {self.time_limit:g} s" if code is None else _ending(code))
                    running.remove(each)
                    each.scratch.cleanup()
                    self.listed[each.job.file] = each.listed
                    if each.waiting:
                        queue.appendleft(Job(each.job.file, list(each.waiting)))
        finally:
            self.unfinished = [case for job in queue for case in job.cases or [job.file]]
            for each in running:
                self.unfinished += each.waiting if each.listed else each.job.cases or [each.job.file]
                each.kill()
                each.scratch.cleanup()
