"""lowland under the name of the Ascend C kernels of flash-linear-attention."""
