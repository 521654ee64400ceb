from lowland.tools.mxfp import MXFP4Tensor, MXScaleTensor, fp8e8m0_to_float32
