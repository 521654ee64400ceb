from acl import rt
from lowland.store.acl import finalize, init

__all__ = ["finalize", "init", "rt"]
