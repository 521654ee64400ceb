"""Run Python with the Ascend import names in place: lowland run script.py, lowland run vllm serve MODEL."""

import itertools
import os
import re
import shutil
import sys
import sysconfig

from lowland.activation import ask_for_cuda, export_to_children
from lowland.device.settings import DEFAULT_GPU, GPUS

CUDA_HELP = f"run a program for an NVIDIA GPU on the CPU; GPU is one of {', '.join(GPUS)} (default: {DEFAULT_GPU})"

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


def command_of(arguments: list[str]) -> list[str]:
    """Python with these arguments, unless the first is no file of Python's to run but an installed program."""
    name = arguments[0] if arguments else "-"
    if name.startswith("-") or os.sep in name or os.path.isfile(name) or os.path.isfile(f"{name}/__main__.py"):
        return [sys.executable, *arguments]
    # This environment's programs come first, even if it has not been activated.
    program = shutil.which(name, path=os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]))
    return [program, *arguments[1:]] if program else [sys.executable, *arguments]


def keep_to_cpu(program: str) -> None:
    """For a command that looks into kernels in a way that only the CPU back end allows."""
    if os.environ.get("LOWLAND_BACKEND", "").strip().lower() == "cuda":
        print(f"{program}: it works on the CPU back end, so LOWLAND_BACKEND=cuda is ignored", file=sys.stderr)
    os.environ["LOWLAND_BACKEND"] = "cpu"


def take_cuda_option(arguments: list[str], program: str) -> list[str]:
    """Obeys a leading `--cuda` or `--cuda=GPU`, and returns the other arguments."""
    option, has_name, name = "".join(arguments[:1]).partition("=")
    if option != "--cuda":
        return arguments
    try:
        ask_for_cuda(name if has_name else None)
    except ValueError as error:
        sys.exit(f"{program}: {error}")
    keep_to_cpu(f"{program} --cuda")
    return arguments[1:]


def main(arguments: list[str]) -> int:
    arguments = take_cuda_option(arguments, "lowland run")
    if arguments[:1] in (["-h"], ["--help"]):
        print(
            f"{__doc__}\n\n--cuda[=GPU]: {CUDA_HELP}\n\nThe other arguments are Python's own, as follows.\n", flush=True
        )
    # -E and -I would hide our PYTHONPATH too, so the variables that they ignore are removed instead.
    arguments, isolated = without_isolation(arguments)
    if isolated:
        for name in [name for name in os.environ if name.startswith("PYTHON")]:
            del os.environ[name]
    export_to_children()
    # Becoming Python, rather than starting it, leaves no process between the program and its signals.
    command = command_of(arguments)
    os.execv(command[0], command)
