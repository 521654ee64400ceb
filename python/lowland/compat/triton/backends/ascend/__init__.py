from .testing import do_bench_npu
