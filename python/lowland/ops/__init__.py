"""The operators that torch_npu adds to PyTorch, a module for each family."""
