"""Run an outside test suite, unchanged, and count what passes."""

import argparse
import functools
import gc
import importlib
import importlib.util
import itertools
import os
import signal
import sys
from collections.abc import Generator
from pathlib import Path

import lowland
from lowland.cli import positive
from tools.conformance import outcomes, sampling
from tools.conformance.outcomes import FAILURES, PASSED, Outcome, Outcomes, file_of
from tools.conformance.suite import Suite

# Listed cases are cut into about this many parts for each process, so that one long file does not run alone.
_PARTS_A_PROCESS = 8


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m tools.conformance", description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder that holds the suite's files")
    parser.add_argument("files", nargs="*", default=[], help="run only these of its files")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--sample", type=positive, metavar="N", help="N cases, from every file and function in turn")
    choice.add_argument("--per-function", type=positive, metavar="N", help="at most N cases of each test function")
    choice.add_argument("--smallest", type=positive, metavar="N", help="the N smallest cases of each test function")
    choice.add_argument("--rerun", type=Path, metavar="REPORT", help="run a report's failed and unfinished cases")
    parser.add_argument("--seed", type=int, default=0, help="of the sample and of the cases' random inputs")
    parser.add_argument("--json", type=Path, metavar="REPORT", help="write every case's outcome here")
    parser.add_argument("--rules", type=Path, metavar="TOML", help="how to run the suite, and why cases fail")
    parser.add_argument("--jobs", type=positive, default=len(os.sched_getaffinity(0)), help="processes at once")
    parser.add_argument("--time-limit", type=float, default=300, metavar="SECONDS", help="for an import or a case")
    return parser


def _import_once(suite: Suite) -> None:
    """What every file needs is imported here, before the forks, since it takes seconds."""
    lowland.activate(cuda=suite.cuda)
    for name in "torch torch_npu triton lowland.device.startup numpy.random numpy.testing pdb".split():
        if not (suite.cuda and name == "torch_npu"):
            importlib.import_module(name)
    # Other projects have packages named `tests` too.
    sys.path[:] = [entry for entry in sys.path if Path(entry) != Path(__file__).parents[2]]
    importlib.import_module("tools.conformance.surroundings").prepare(suite, forked=False)
    gc.freeze()
    gc.set_threshold(50_000)  # pytest makes dozens of lasting objects for each case that it collects


def _run(
    suite: Suite, options: argparse.Namespace, failed: list[str], unfinished: list[str]
) -> Generator[tuple[str, Outcome], None, None]:
    from tools.conformance.pool import Pool
    from tools.conformance.worker import Job

    pool = Pool(suite, options.seed, options.jobs, options.time_limit)
    files = []
    for file in options.files:
        if excluded := suite.exclusion(file):
            yield file, excluded
        elif not options.rerun or file in failed:
            files.append(file)
    cases = [case for case in failed if file_of(case) not in files]
    if options.sample:
        yield from pool.run(Job(file, list_only=True) for file in files)
        cases = sampling.sample([case for file in files for case in pool.listed[file]], options.sample, options.seed)
        files = []
    choose = functools.partial(sampling.per_function, count=options.per_function or sys.maxsize, seed=options.seed)
    if options.smallest:
        choose = functools.partial(sampling.smallest, count=options.smallest)
    jobs = [Job(file, choose=choose) for file in files]
    size = len(cases) // (_PARTS_A_PROCESS * options.jobs) + 1
    for file, group in itertools.groupby(cases, file_of):
        part = list(group)
        jobs += [Job(file, part[start : start + size]) for start in range(0, len(part), size)]
    try:
        yield from pool.run(jobs)
    finally:
        unfinished += pool.unfinished


def main(arguments: list[str]) -> int:
    parser = _parser()
    options = parser.parse_intermixed_args(arguments)
    if not importlib.util.find_spec("pytest"):
        parser.error("it needs pytest: pip install pytest")
    settings = {name: getattr(options, name) for name in ("seed", "sample", "per_function", "smallest")}
    results: Outcomes = {}
    try:
        suite = Suite.at(options.folder, options.rules)
        if unknown := sorted(set(options.files) - set(suite.files())):
            raise ValueError(f"the suite has no file {', '.join(unknown)}")
        options.files = options.files or suite.files()
        if not options.files:
            raise ValueError(f"{options.folder} holds no {' or '.join([*suite.tests, *suite.scripts])}")
        if options.json and not options.json.parent.is_dir():
            raise ValueError(f"{options.json.parent} is not a folder")
        if options.rerun:
            settings, results = outcomes.load(options.rerun)
            options.seed, options.per_function = settings["seed"], settings.get("per_function")
            options.smallest = settings.get("smallest")
        _import_once(suite)
    except (ImportError, OSError, ValueError) as error:
        parser.error(str(error))
    again = [case for case, outcome in results.items() if outcome.kind in FAILURES] + settings.get("unfinished", [])
    failed = sorted({case for case in again if file_of(case) in options.files})
    unfinished = [case for case in settings.get("unfinished", []) if case not in failed]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    run = _run(suite, options, failed, unfinished)
    try:
        for case, outcome in run:
            if options.rerun and file_of(case) in failed:
                results.pop(file_of(case), None)  # it could not be imported before
            results[case] = outcome
            if outcome.kind in FAILURES:
                print(f"{outcome.kind}: {case}: {outcome.message.partition(chr(10))[0][:200]}", flush=True)
    except KeyboardInterrupt:
        run.close()
        if not unfinished:
            print("interrupted before the cases were chosen", file=sys.stderr)
            return 1
    if options.json:
        outcomes.save(options.json, settings | {"unfinished": unfinished, "merged": bool(options.rerun)}, results)
    print(outcomes.summary(results) + ", merged from several runs" * bool(options.rerun))
    if unfinished:
        print(f"{len(unfinished)} cases or files have not run; --rerun goes on with them")
    counts = outcomes.counts(results)
    return 0 if counts[PASSED] and not unfinished and not any(counts[kind] for kind in FAILURES) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
