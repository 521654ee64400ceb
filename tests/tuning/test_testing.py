"""`triton.testing` and its Ascend cousin."""

import time

import numpy
import pytest
import torch
import triton
from triton.backends.ascend.testing import do_bench_npu

from lowland.jit.host.timing import quantiles_of


def nap():
    time.sleep(0.002)


def test_do_bench_answers_in_milliseconds():
    low, middle, high = triton.testing.do_bench(nap, warmup=1, rep=10, quantiles=[0, 0.5, 1])
    assert 1.5 <= low <= middle <= high
    assert triton.testing.do_bench(nap, 1, 5, quantiles=[0.5]) >= 1.5
    assert min(triton.testing.do_bench(nap, 1, 5, return_mode="all")) >= 1.5
    with pytest.raises(ValueError, match="median"):
        triton.testing.do_bench(nap, return_mode="mode")


def test_do_bench_calls_slow_work_three_times_and_drops_gradients():
    x = torch.ones(1, requires_grad=True)
    fresh = []

    def work():
        fresh.append(x.grad is None)
        x.sum().backward()
        nap()

    triton.testing.do_bench(work, warmup=1, rep=1, grad_to_none=[x])
    assert fresh == [True, False, True]


def test_do_bench_npu_counts_calls():
    calls = []
    assert isinstance(do_bench_npu(lambda: calls.append(0), warmup=2, active=3), float)
    assert len(calls) == 5
    assert [mean >= 1.5 for mean in do_bench_npu([nap, nap], 1, 2)] == [True, True]


@pytest.mark.parametrize("count", [1, 2, 7, 100])
def test_quantiles_match_numpy(count):
    random = numpy.random.default_rng(count)
    times, fractions = random.random(count), [0, 1, *random.random(5)]
    assert quantiles_of(list(times), fractions) == pytest.approx(numpy.quantile(times, fractions))


def test_assert_close():
    x = torch.tensor([1.0, float("nan")], dtype=torch.bfloat16)
    triton.testing.assert_close(x, [1.005, float("nan")])
    triton.testing.assert_close(100, 101, rtol=lambda dtype: 0.02)
    with pytest.raises(AssertionError, match="too far"):
        triton.testing.assert_close(x, [1.02, float("nan")], err_msg="too far")


@pytest.mark.filterwarnings("ignore:.*matplotlib")
def test_perf_report_prints_and_saves_a_table(tmp_path, capsys):
    sweep = triton.testing.Benchmark(["m", "n"], [2, (3, 4)], "op", ["+", "*"], ["sum", "product"], "ops", {"k": 0.5})

    @triton.testing.perf_report(sweep)
    def measure(m, n, op, k):
        return m + n + k if op == "+" else (m * n * k, 0, 99)

    measure.run(print_data=True, save_path=str(tmp_path / "new"), save_precision=1)
    assert (tmp_path / "new/ops.csv").read_text().split() == ["m,n,sum,product", "2,2,4.5,2.0", "3,4,7.5,6.0"]
    assert capsys.readouterr().out.split()[-4:] == ["3", "4", "7.500000", "6.000000"]
