"""What SGLang's Ascend back end takes from sgl_kernel_npu, for dense models and their HiCache."""
