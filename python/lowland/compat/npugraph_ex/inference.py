from lowland.fx.backends import cache_compile as cache_compile
