"""On Ascend, importing this teaches `triton.autotune` to invent block sizes. Here it always can."""

from . import autotuner
from .autotuner import *
