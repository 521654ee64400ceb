"""What Ascend's test suites import from torch_npu.testing."""
