"""A KV-cache store shared by the processes of a host, or of a cluster."""

from lowland.store.client import Store, StoreFullError

__all__ = ["Store", "StoreFullError"]
