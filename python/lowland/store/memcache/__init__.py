"""The interface of MemCache, `memcache_hybrid`, over the store."""
