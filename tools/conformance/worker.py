"""The process that runs one file. It tells its parent of each step, so that a crash can be put down to a case."""

import faulthandler
import os
import random
import runpy
import signal
import sys
import time
import types
from collections.abc import Callable, Generator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy
import pytest
import torch

from tools.conformance import outcomes, surroundings
from tools.conformance.outcomes import PASSED, REFUSED, SKIP_NOTICE, SKIPPED, Outcome, function_of
from tools.conformance.sampling import draw
from tools.conformance.suite import Suite

LISTED, STARTED, FINISHED = "listed", "started", "finished"
OUTPUT = "output.txt"
OUTPUT_KEPT = 1500  # characters of it, in a message


class Job(NamedTuple):
    file: str
    cases: list[str] | None = None  # None for those that `choose` picks from the whole file
    choose: Callable[[list[str]], list[str]] = list
    list_only: bool = False


class Reporter:
    """A pytest plugin."""

    def __init__(self, suite: Suite, job: Job, seed: int, parent: Connection) -> None:
        self.suite, self.job, self.seed, self.parent = suite, job, seed, parent
        self.functions = {function_of(case).split("::")[1] for case in job.cases or () if "::" in case}
        self.outcome, self.started = Outcome(PASSED), 0.0
        self.has_collected = False

    def start(self, case: str) -> None:
        """Inputs depend on the case and the seed alone, so a case that is rerun by itself sees the same ones."""
        self.parent.send((STARTED, case))
        number = draw(self.seed, case)
        random.seed(number)
        numpy.random.seed(number)
        torch.default_generator.manual_seed(number)
        getattr(torch, "cuda" if self.suite.cuda else "npu").manual_seed_all(number)
        self.outcome, self.started = Outcome(PASSED), time.monotonic()

    def finish(self, case: str) -> None:
        self.parent.send((FINISHED, case, self.outcome._replace(seconds=round(time.monotonic() - self.started, 3))))

    def note(self, error: BaseException) -> None:
        if self.outcome.kind == PASSED:
            self.outcome = outcomes.of_error(error, self.suite.folder)

    def note_skip(self, report: Any) -> None:
        reason = report.wasxfail if hasattr(report, "wasxfail") else report.longrepr[2].removeprefix("Skipped: ")
        self.outcome = Outcome(SKIPPED, SKIP_NOTICE + reason)

    def refuse_unless_collected(self) -> None:
        """When a conftest.py cannot be imported, or an argument is unknown, pytest calls no hook and only prints."""
        if not self.has_collected:
            sys.stderr.flush()
            output = Path(OUTPUT).read_text(errors="replace").strip()
            self.outcome = Outcome(REFUSED, f"pytest did not start\n{output[-OUTPUT_KEPT:]}")
            self.finish(self.job.file)

    @pytest.fixture(scope="session")
    def worker_id(self) -> str:
        """pytest-xdist's fixture, as it is without workers."""
        return "master"

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, collector: Any, name: str) -> list[Any] | None:
        """Expanding the parameters of functions that will not run would take longer than most cases."""
        return [] if self.functions and isinstance(collector, pytest.Module) and name not in self.functions else None

    def pytest_exception_interact(self, node: Any, call: Any) -> None:
        if isinstance(node, pytest.Collector):
            error = call.excinfo.value
            self.note(error.__cause__ or error if isinstance(error, node.CollectError) else error)

    def pytest_collectreport(self, report: Any) -> None:
        if report.skipped:
            self.note_skip(report)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        self.has_collected = True
        if self.outcome.kind != PASSED:
            self.finish(self.job.file)
            return
        cases = [item.nodeid for item in items]
        chosen = self.job.choose(cases) if self.job.cases is None else self.job.cases
        self.parent.send((LISTED, chosen))
        wanted = set() if self.job.list_only else {case for case in chosen if not self.suite.exclusion(case)}
        items[:] = [item for item in items if item.nodeid in wanted]

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.start(nodeid)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: Any) -> Generator[None, Any, Any]:
        report = yield
        if report.skipped:
            self.note_skip(report)
        elif call.excinfo:
            self.note(call.excinfo.value)
        return report

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        self.finish(nodeid)


def _run_script(path: Path, reporter: Reporter) -> None:
    file = reporter.job.file
    reporter.parent.send((LISTED, [file]))
    if reporter.job.list_only:
        return
    sys.argv[:] = [str(path)]
    sys.path.insert(0, str(path.parent))
    try:
        runpy.run_path(str(path), run_name="__main__")
    except (Exception, SystemExit, pytest.fail.Exception, pytest.skip.Exception) as error:
        if not isinstance(error, SystemExit) or error.code:
            reporter.note(error)
    reporter.finish(file)


def run(suite: Suite, job: Job, seed: int, parent: Connection, scratch: str) -> None:
    os.setpgid(0, 0)  # the time limit ends its children too
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.chdir(scratch)
    output = os.open(OUTPUT, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    faulthandler.enable(output, all_threads=False)
    reporter = Reporter(suite, job, seed, parent)
    reporter.start(job.file)
    surroundings.prepare(suite, forked=True)
    path = suite.folder / job.file
    if suite.is_script(job.file):
        _run_script(path, reporter)
        return
    sys.modules["__main__"] = types.ModuleType("__main__")  # or a test's spawned child would run this command again
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    arguments = [str(path), f"--rootdir={suite.folder}", f"--config-file={os.devnull}", f"--basetemp={scratch}/tmp"]
    arguments += [f"--confcutdir={suite.folder.parents[1] if len(suite.folder.parents) > 1 else suite.folder}"]
    arguments += ["--assert=plain", "--tb=native", "-qq", "-pno:cacheprovider", "-pno:faulthandler"]
    if pytest.main([*arguments, *suite.pytest_arguments], plugins=[reporter]) == pytest.ExitCode.USAGE_ERROR:
        reporter.refuse_unless_collected()
