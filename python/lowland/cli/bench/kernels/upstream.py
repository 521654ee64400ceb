"""Times the cases under upstream Triton. It cannot share a process with lowland's `triton`, so a child does."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from lowland.activation import COMPAT_FOLDER
from lowland.cli.bench.kernels.case import Data
from lowland.cli.bench.kernels.turns import take_turn


class Upstream:
    def __init__(self, child: "subprocess.Popen[str]") -> None:
        self._child = child

    def take_turn(self, name: str) -> float:
        assert self._child.stdin and self._child.stdout
        print(name, file=self._child.stdin, flush=True)
        if not (answer := self._child.stdout.readline()):
            raise RuntimeError(f"upstream Triton failed on {name}")
        return float(answer)


@contextmanager
def started(data: Data) -> Iterator[Upstream | None]:
    """None off a GPU, or where upstream Triton is not installed."""
    if not data.on_gpu:
        yield None
        return
    paths = [path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path != COMPAT_FOLDER]
    command = [sys.executable, "-m", __name__, str(data.dtype).removeprefix("torch."), str(data.scale)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, text=True) as child:
        assert child.stdout
        yield Upstream(child) if child.stdout.readline() else None


def _serve(dtype: str, scale: str) -> None:
    try:
        import triton
    except ImportError:
        sys.exit("upstream Triton is left out, because it is not installed")
    if os.path.realpath(triton.__file__).startswith(COMPAT_FOLDER):
        sys.exit("upstream Triton is left out, because `triton` is lowland's in this environment")
    from lowland.cli.bench.kernels.sets import BUILDERS

    print("ready", flush=True)
    built = ""
    for line in sys.stdin:
        if (name := line.strip()) != built:
            case, built = BUILDERS[name](Data("cuda", getattr(torch, dtype), True, int(scale))), name
            case.check(name)
        print(take_turn(case.launch, on_gpu=True), flush=True)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
