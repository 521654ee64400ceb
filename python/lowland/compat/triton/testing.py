from lowland.jit.host.timing import quantiles_of as _quantile
from lowland.jit.host.timing import summary_of as _summarize_statistics
from lowland.tuning.peaks import get_dram_gbps, get_max_simd_tflops, get_max_tensorcore_tflops, nvsmi
from lowland.tuning.report import Benchmark, Mark, perf_report
from lowland.tuning.testing import assert_close, do_bench, do_bench_cudagraph, do_bench_npu
from lowland.tuning.testing import do_bench as do_bench_proton
from lowland.tuning.testing import do_bench_cudagraph as do_bench_cudagraph_proton
