"""Runs other projects' test suites, unchanged, and sorts what happens. `lowland conformance` is its command."""
