"""Operators from before PyTorch's own ran on Ascend. Each is one of those under another name."""
