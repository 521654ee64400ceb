"""The benchmark's cases by name. Their kernels belong to whichever `triton` is importable."""

from collections.abc import Callable
from typing import NoReturn

from lowland.cli.bench.kernels import everyday, tuned
from lowland.cli.bench.kernels.case import Case, Data

Builders = dict[str, Callable[[Data], Case]]

SETS: dict[str, Builders] = {
    name: {build.__name__: build for build in builders}
    for name, builders in (("tuned", tuned.BUILDERS), ("everyday", everyday.BUILDERS))
}
BUILDERS = SETS["tuned"] | SETS["everyday"]


def chosen(names: list[str], refuse: Callable[[str], NoReturn]) -> Builders:
    """The builders of these kernels and sets, or all of them."""
    if unknown := [name for name in names if name not in SETS and name not in BUILDERS]:
        refuse(f"no set or kernel is called {unknown[0]!r}; there are {', '.join([*SETS, *BUILDERS])}")
    return {kernel: BUILDERS[kernel] for name in names or SETS for kernel in SETS.get(name, [name])}
