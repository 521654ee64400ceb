from lowland.testing.case import TestCase as TestCase
from lowland.testing.case import run_tests as run_tests
from lowland.testing.conditions import SupportedDevices as SupportedDevices
from lowland.testing.conditions import skipIfUnsupportMultiNPU as skipIfUnsupportMultiNPU
from lowland.testing.pytorch import aim_at_npu as _aim_at_npu
from lowland.testing.tensors import create_common_tensor as create_common_tensor

_aim_at_npu()
