from lowland.training.layers import fuse_add_softmax_dropout, matmul_transpose, npu_fast_condition_index_put, roll
