"""Small helpers of the `triton` package, for host code and kernels alike."""

import logging
from typing import Any

from lowland import _core


def cdiv(x: Any, y: Any) -> Any:
    return (x + y - 1) // y


def next_power_of_2(n: Any) -> int:
    """The least power of two that is at least n; 0 for 0."""
    n = int(n)
    return 1 << (n - 1).bit_length() if n > 0 else 0


def log2(n: Any) -> int:
    return max(int(n).bit_length() - 1, 0)


def is_power_of_two(n: Any) -> bool:
    return int(n) > 0 and int(n).bit_count() == 1


def triton_key() -> str:
    """Changes with the compiler, for libraries that keep caches of their own."""
    return f"lowland-{_core.version}"


def get_logger(logger_name: str, logger_level_str: str) -> logging.Logger:
    """A logger at the level of this name, or at INFO if there is none."""
    logger = logging.getLogger(logger_name)
    logger.setLevel(logging.getLevelNamesMapping().get(logger_level_str.upper(), logging.INFO))
    return logger
