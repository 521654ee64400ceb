"""The `lowland` command. Each module here is a subcommand: a one-line docstring and `main(arguments) -> int`."""

import importlib
import pkgutil
import sys


def positive(text: str) -> int:
    """An argparse type for counts."""
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def dispatch(package: str, program: str, arguments: list[str]) -> int:
    """Run the module of `package` that the first argument names. Only that one is imported, so start-up is quick."""
    names = sorted(module.name for module in pkgutil.iter_modules(importlib.import_module(package).__path__))
    if arguments and arguments[0] in names:
        return importlib.import_module(f"{package}.{arguments[0]}").main(arguments[1:])
    asked_for_help = arguments[:1] in (["-h"], ["--help"])
    stream = sys.stdout if asked_for_help else sys.stderr
    if arguments and not asked_for_help:
        print(f"{program}: unknown command {arguments[0]!r}", file=stream)
    print(f"usage: {program} COMMAND ...\n", file=stream)
    for name in names:
        summary = importlib.import_module(f"{package}.{name}").__doc__ or ""
        print(f"  {name:12} {summary.partition(chr(10))[0]}", file=stream)
    return 0 if asked_for_help else 2


def main() -> int:
    if sys.argv[1:] == ["--version"]:
        from lowland import __version__

        print(f"lowland {__version__}")
        return 0
    return dispatch(__name__, "lowland", sys.argv[1:])
