"""The operators that torch_npu adds to PyTorch, in a folder for each family.

An operator is a function under `declaration.operator`, in a module that `library` imports.
"""
