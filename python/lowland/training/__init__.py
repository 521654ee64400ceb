"""What training programs use of torch_npu, beside its operators."""
