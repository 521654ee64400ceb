from . import compiler

# PyTorch reads this to learn where it may generate Triton of its own, which is nowhere.
backends = {}
