from lowland.testing.case import TestCase, run_tests

__all__ = ["TestCase", "run_tests"]
