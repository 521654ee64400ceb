from lowland.tuning.testing import do_bench_npu
