"""Makes the tests that PyTorch's own test package generates run on npu, as they do with Ascend's."""

import os
from typing import Any

from lowland.imports import after_import


def _cuda_means_npu(device_types: Any) -> None:
    device_types.onlyCUDA = device_types.onlyPRIVATEUSE1


def aim_at_npu() -> None:
    os.environ.setdefault("PYTORCH_TESTING_DEVICE_FOR_CUSTOM", "privateuse1")
    os.environ.setdefault("PYTORCH_TESTING_DEVICE_EXCEPT_FOR", "cuda,cpu")
    after_import("torch.testing._internal.common_device_type", _cuda_means_npu)
