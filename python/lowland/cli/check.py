"""Run a program with its kernels checked for bugs, and with --soc for what an Ascend chip would refuse."""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from lowland.activation import ask_for_cuda
from lowland.check.chips import chip_named
from lowland.check.report import Report
from lowland.check.watch import VARIABLE, Settings
from lowland.cli.run import CUDA_HELP, keep_to_cpu

_POLL_SECONDS = 0.1
_FORWARDED = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="lowland check",
        description=__doc__,
        usage="%(prog)s [options] (script.py | -m module | -c code) ...",
        epilog="The exit status is 1 if an error was found, and otherwise the program's own.",
        allow_abbrev=False,
    )
    parser.add_argument("--json", metavar="FILE", type=Path, help="also write the findings here")
    target = parser.add_mutually_exclusive_group()
    target.add_argument("--cuda", nargs="?", const=True, metavar="=GPU", help=CUDA_HELP)
    target.add_argument("--soc", metavar="CHIP", help="hold the program to this chip's limits, such as Ascend910B3's")
    parser.add_argument("--strict", action="store_true", help="make every warning an error")
    parser.add_argument("--nan", action="store_true", help="report the operations that first make a NaN or an infinity")
    parser.add_argument("--no-races", dest="races", action="store_false", help="skip the slowest check")
    return parser


def _own_count(arguments: list[str]) -> int:
    """How many of the arguments are this command's. Python's follow."""
    count = 0
    while count < len(arguments) and (arguments[count].startswith("--") or arguments[count] == "-h"):
        count += 2 if arguments[count] in ("--json", "--soc") else 1
    return count


def _run(command: list[str], environment: dict[str, str], report: Report) -> int:
    """The findings are printed from here, where no test runner captures them and no crash loses them."""
    watched = {*_FORWARDED, signal.SIGCHLD}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, watched)
    try:
        program = subprocess.Popen(
            [sys.executable, "-P", "-m", "lowland", "run", *command],
            env=environment,
            close_fds=False,
            preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, before),
        )
        while program.poll() is None:
            received = signal.sigtimedwait(watched, _POLL_SECONDS)
            # What the terminal sends has reached the program too.
            if received and received.si_signo in _FORWARDED and received.si_code <= 0:
                program.send_signal(received.si_signo)
            report.print_new()
        while signal.sigtimedwait(watched, 0):
            pass
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    report.print_new()
    return program.returncode if program.returncode >= 0 else 128 - program.returncode


def main(arguments: list[str]) -> int:
    parser, own_count = _parser(), _own_count(arguments)
    options = parser.parse_args([each for each in arguments[:own_count] if each != "--"])
    command = arguments[own_count:]
    if not command:
        parser.error("name a script, or a module with -m")
    try:
        soc = None if options.soc is None else chip_named(options.soc).name
        if options.cuda is not None:
            ask_for_cuda(None if options.cuda is True else options.cuda)
        if options.json:
            options.json.open("a").close()  # so that a wrong path is known before the run
    except (ValueError, OSError) as error:
        parser.error(str(error))
    keep_to_cpu(parser.prog)
    with tempfile.TemporaryDirectory(prefix="lowland-check-", ignore_cleanup_errors=True) as folder:
        settings = Settings(options.races, options.nan, soc, os.path.abspath(folder))
        environment = os.environ | {VARIABLE: json.dumps(settings._asdict())}
        report = Report(Path(folder), settings, options.strict)
        status = _run(command, environment | ({"LOWLAND_SOC": soc} if soc else {}), report)
        print(report.summary(), file=sys.stderr)
        if options.json:
            options.json.write_text(report.text(command, status))
    return 1 if report.error_count else status
