"""Run Python with the Ascend import names in place: lowland run script.py, lowland run -m pytest."""

import os
import sys

from lowland.activation import export_to_children


def main(arguments: list[str]) -> int:
    export_to_children()
    # Becoming Python, rather than starting it, leaves no process between the program and its signals.
    os.execv(sys.executable, [sys.executable, *arguments])
