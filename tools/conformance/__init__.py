"""Runs other projects' test suites, unchanged, and sorts what happens. `python -m tools.conformance` is its command."""
