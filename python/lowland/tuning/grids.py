"""Ascend's ways to make configurations from lists of values, one for each combination."""

import copy
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from lowland.jit.options import option_number
from lowland.tuning.autotuner import Autotuner
from lowland.tuning.config import Config
from lowland.tuning.decorator import autotune

_KERNEL_TYPES = ("cube", "mix", "mixcv", "vector")
_BLOCK_LENGTHS = (16, 32, 64, 128)
_TUNER_SETTINGS = "prune_configs_by reset_to_zero restore_value pre_hook post_hook warmup rep use_cuda_graph do_bench"


def get_max_configs(config: Config, kernel_type: str = "mixcv", **options: Sequence[Any]) -> list[Config]:
    """Only the launch options that are named are varied. Ascend also varies others, which change nothing here."""
    if kernel_type not in _KERNEL_TYPES:
        raise ValueError(f"kernel_type is {kernel_type!r}; expected one of {', '.join(_KERNEL_TYPES)}")
    for name, values in options.items():
        option_number(name)  # refuses what is no launch option
        if not isinstance(values, (list, tuple)) or not values:
            raise ValueError(f"Invalid value for '{name}': {values!r}. Expected a list of at least one value")
    configs = []
    for combination in itertools.product(*options.values()):
        varied = copy.copy(config)
        varied.kwargs = dict(config.kwargs)
        for name, value in zip(options, combination, strict=True):
            if hasattr(varied, name):
                setattr(varied, name, value)
            else:
                varied.kwargs[name] = value
        configs.append(varied)
    return configs


def max_autotune(
    configs: Iterable[Config], key: Any, kernel_type: str = "mixcv", **options: Any
) -> Callable[[Any], Autotuner]:
    """`autotune` over `get_max_configs` of each configuration. Its other settings are among the keywords."""
    settings = {name: options.pop(name) for name in _TUNER_SETTINGS.split() if name in options}
    varied = [each for config in configs for each in get_max_configs(config, kernel_type, **options)]
    if not varied:
        raise ValueError("max_autotune needs at least one configuration")
    return autotune(varied, key, **settings)


def block_configs(
    BM_list: Sequence[int] = _BLOCK_LENGTHS, BN_list: Sequence[int] = _BLOCK_LENGTHS, **options: Sequence[Any]
) -> list[Config]:
    """get_autotune_cube_config, and its fellows for cv and vector, which differ only in options without effect."""
    blocks = (Config({"BLOCK_M": rows, "BLOCK_N": columns}) for rows in BM_list for columns in BN_list)
    return [each for config in blocks for each in get_max_configs(config, "mixcv", **options)]
