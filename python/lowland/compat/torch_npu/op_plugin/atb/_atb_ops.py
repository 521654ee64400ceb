def _register_atb_extensions():
    """`import torch_npu` has already registered the operators that Ascend loads here."""
