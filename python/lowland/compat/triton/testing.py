from lowland.tuning.report import Benchmark, Mark, perf_report
from lowland.tuning.testing import assert_close, do_bench, do_bench_cudagraph, do_bench_npu
