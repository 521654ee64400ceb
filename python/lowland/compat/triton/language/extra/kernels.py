from lowland.language.ascend.kernels import gather_2d_simd
