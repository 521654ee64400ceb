from lowland.tools.ascend_kernels import gather_2d_simd
