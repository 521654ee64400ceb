from lowland.testing.conditions import skipIfUnsupportMultiNPU
from lowland.testing.groups import init_pg, with_comms

__all__ = ["init_pg", "skipIfUnsupportMultiNPU", "with_comms"]
