"""Run a program as `lowland run` does, and say what each line of its kernels became, and why."""

import os
import sys

from lowland.cli import run


def main(arguments: list[str]) -> int:
    if arguments[:1] in ([], ["-h"], ["--help"]):
        print(
            f"usage: lowland explain SCRIPT ... | -m MODULE ...\n\n{__doc__}",
            file=sys.stdout if arguments else sys.stderr,
        )
        return 0 if arguments else 2
    os.environ["LOWLAND_EXPLAIN"] = "1"
    # pytest would keep the explanations of passing tests to itself.
    os.environ["PYTEST_ADDOPTS"] = os.environ.get("PYTEST_ADDOPTS", "") + " --capture=no"
    return run.main(arguments)
