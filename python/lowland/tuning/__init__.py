"""Choosing a kernel's constants: by measurement (`autotune`) or by rule (`heuristics`)."""

from lowland.tuning.autotuner import Autotuner
from lowland.tuning.config import Config
from lowland.tuning.decorator import autotune
from lowland.tuning.rules import Heuristics, heuristics

__all__ = ["Autotuner", "Config", "Heuristics", "autotune", "heuristics"]
