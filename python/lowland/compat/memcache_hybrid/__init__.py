from lowland.store.memcache.codes import AUTO, G2H, G2L, H2G, L2G
from lowland.store.memcache.config import LocalConfig, MetaConfig
from lowland.store.memcache.service import MetaService
from lowland.store.memcache.store import DistributedObjectStore
from lowland.store.memcache.values import KeyInfo, ReplicateConfig

__all__ = [
    "AUTO",
    "G2H",
    "G2L",
    "H2G",
    "L2G",
    "DistributedObjectStore",
    "KeyInfo",
    "LocalConfig",
    "MetaConfig",
    "MetaService",
    "ReplicateConfig",
]
