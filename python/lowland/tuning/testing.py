"""What `triton.testing` offers for timing and comparing."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from lowland.tuning.timing import Work, gpu_in_use, quantiles_of, time_calls, time_for

_SUMMARIES: dict[str, Callable[[list[float]], Any]] = {
    "min": min,
    "max": max,
    "mean": statistics.fmean,
    "median": statistics.median,
    "all": list,
}


def do_bench(
    fn: Work,
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Iterable[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """Milliseconds that a call of `fn` takes: it runs for `warmup` ms, then is timed for `rep` ms, at least once.

    Gives the `quantiles` if there are any, and otherwise the min, max, mean or median, or all the times. The
    gradients of the tensors in `grad_to_none` are dropped before each timed call.
    """
    if return_mode not in _SUMMARIES:
        raise ValueError(f"return_mode is {return_mode!r}; expected one of {', '.join(_SUMMARIES)}")
    tensors = list(grad_to_none or ())

    def drop_gradients() -> None:
        for tensor in tensors:
            tensor.grad = None

    fn()  # compiles, and shows whether a GPU is involved
    on_gpu = gpu_in_use()
    time_for(fn, warmup, on_gpu)
    times = time_for(fn, rep, on_gpu, drop_gradients)
    if quantiles is None:
        return _SUMMARIES[return_mode](times)
    found = quantiles_of(times, quantiles)
    return found[0] if len(found) == 1 else found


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
