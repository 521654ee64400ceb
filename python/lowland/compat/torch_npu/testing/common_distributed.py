from lowland.testing.conditions import skipIfUnsupportMultiNPU
from lowland.testing.groups import TEST_SKIPS, init_pg, with_comms

__all__ = ["TEST_SKIPS", "init_pg", "skipIfUnsupportMultiNPU", "with_comms"]
