"""`torch_npu.optim`."""
