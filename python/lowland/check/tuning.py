"""Stands in for autotuning. Times mean little under the checker, and any configuration may win on a card."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from lowland.check.fit import overflows_in_trial

if TYPE_CHECKING:
    from lowland.tuning.autotuner import Autotuner
    from lowland.tuning.config import Config


def try_each(
    tuner: Autotuner, configs: list[Config], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[Config, Any]:
    """Runs every configuration once. Gives ranks in the place of times, so that the first to fit the chip wins."""
    ranks: dict[Config, Any] = {}
    failures = []
    for config in configs:
        overflows: list[str] = []
        token = overflows_in_trial.set(overflows)
        try:
            tuner._try(config, args, kwargs)
            ranks[config] = [2.0 if overflows else 1.0] * 3
        except tuner._disqualifying_errors as error:
            ranks[config] = [math.inf] * 3
            failures.append(error)
        finally:
            overflows_in_trial.reset(token)
    if len(failures) == len(configs):
        raise tuner._error_when_none_runs(failures[0])
    return ranks
