"""Run Python with the Ascend import names in place: lowland run script.py, lowland run -m pytest."""

import itertools
import os
import re
import sys

from lowland.activation import export_to_children

# Python's one-letter switches, then perhaps one option that takes a value, then that value if it is attached.
_SHORT_OPTIONS = re.compile(r"-([^-cmWX]*)([cmWX]?)(.*)", re.DOTALL)


def without_isolation(arguments: list[str]) -> tuple[list[str], bool]:
    """Python's arguments less -E, with -I as -s -P; and whether either was there."""
    kept: list[str] = []
    isolated = False
    rest = iter(arguments)
    for argument in rest:
        options = _SHORT_OPTIONS.fullmatch(argument)
        if not options or argument in ("-", "--"):
            kept.append(argument)
            break
        switches, option, value = options.groups()
        isolated |= "E" in switches or "I" in switches
        remaining = switches.replace("E", "").replace("I", "sP") + option + value
        if remaining:
            kept.append("-" + remaining)
        if option in ("c", "m"):
            break
        if (option and not value) or argument == "--check-hash-based-pycs":
            kept.extend(itertools.islice(rest, 1))
    return [*kept, *rest], isolated


def keep_to_cpu(program: str) -> None:
    """For a command that looks into kernels in a way that only the CPU back end allows."""
    if os.environ.get("LOWLAND_BACKEND", "").strip().lower() == "cuda":
        print(f"{program}: it works on the CPU back end, so LOWLAND_BACKEND=cuda is ignored", file=sys.stderr)
    os.environ["LOWLAND_BACKEND"] = "cpu"


def main(arguments: list[str]) -> int:
    if arguments[:1] in (["-h"], ["--help"]):
        print(f"{__doc__}\nThe arguments are Python's own, as follows.\n", flush=True)
    # -E and -I would hide our PYTHONPATH too, so the variables that they ignore are removed instead.
    arguments, isolated = without_isolation(arguments)
    if isolated:
        for name in [name for name in os.environ if name.startswith("PYTHON")]:
            del os.environ[name]
    export_to_children()
    # Becoming Python, rather than starting it, leaves no process between the program and its signals.
    os.execv(sys.executable, [sys.executable, *arguments])
