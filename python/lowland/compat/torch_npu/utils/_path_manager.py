from lowland.testing.paths import PathManager
