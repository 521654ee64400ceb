"""What `triton.testing` offers for timing and comparing."""

import statistics
from collections.abc import Iterable, Sequence
from typing import Any

from lowland.jit.host.timing import Work, do_bench, gpu_in_use, time_calls


def do_bench_cudagraph(
    fn: Work,
    rep: float = 20,
    grad_to_none: Iterable[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """The same as `do_bench`. No graph is captured, so it also works on the CPU."""
    return do_bench(fn, rep / 4, rep, grad_to_none, quantiles, return_mode)


def do_bench_npu(
    funcs: Work | Sequence[Work],
    warmup: int = 5,
    active: int = 30,
    clear_l2_cache: bool = False,
    prof_dir: str | None = None,
    keep_res: bool = False,
) -> float | list[float]:
    """Mean milliseconds over `active` calls after `warmup` calls: a float for one function, else a list.

    No profile is written, so `prof_dir` and `keep_res` have no effect.
    """
    means = []
    for work in [funcs] if callable(funcs) else funcs:
        for _ in range(max(warmup, 1)):
            work()
        means.append(statistics.fmean(time_calls(work, active, gpu_in_use(), cold=clear_l2_cache)))
    return means[0] if len(means) == 1 else means


def assert_close(x: Any, y: Any, atol: Any = None, rtol: Any = None, err_msg: str = "") -> None:
    """Raise AssertionError unless |x - y| <= atol + rtol * |y|. NaN equals NaN.

    The tolerances default to 0.01 and 0; each may be a function of x's dtype.
    """
    import numpy
    import torch

    got, expected = (torch.as_tensor(value).detach().cpu() for value in (x, y))
    atol, rtol = (limit(got.dtype) if callable(limit) else limit for limit in (atol, rtol))
    numpy.testing.assert_allclose(
        (got.double() if got.is_floating_point() else got).numpy(),
        (expected.double() if expected.is_floating_point() else expected).numpy(),
        atol=1e-2 if atol is None else atol,
        rtol=rtol or 0.0,
        err_msg=err_msg,
    )
