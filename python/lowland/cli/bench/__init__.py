"""Measure a part of lowland beside its peers."""

from lowland.cli import dispatch


def main(arguments: list[str]) -> int:
    return dispatch(__name__, "lowland bench", arguments)
