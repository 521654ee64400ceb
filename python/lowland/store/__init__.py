"""A KV-cache store shared by the processes of a host."""

from lowland.store.client import Store, StoreFullError

__all__ = ["Store", "StoreFullError"]
