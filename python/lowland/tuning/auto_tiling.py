"""Ascend's `configs=[]`: invents block sizes for the constants that a launch leaves out."""

import math
import operator
from typing import Any

from lowland._core.runtime import tuning_key
from lowland.tuning.autotuner import Autotuner
from lowland.tuning.axes import Axis, BlockUses
from lowland.tuning.config import Config
from lowland.tuning.layers import jit_function_in, layers
from lowland.tuning.rules import Heuristics

_AXIS_NAMES = {prefix + letter for prefix in ("", "r") for letter in "xyzwvt"}
_AXIS_HINTS = {"split_params": dict, "tiling_params": dict, "low_dim_axes": list, "reduction_axes": list}
_TILE_ELEMENTS = (4096, 1024, 16384)


def _hinted_axes(key: Any, hints: dict[str, Any]) -> list[Axis] | None:
    """Programs match on the start of these messages, so those are Ascend's."""
    if not isinstance(key, dict):
        if any(hints.get(name) for name in _AXIS_HINTS):
            raise ValueError("with hints about axes, 'key' must be a dict from axis name to argument name")
        return None
    if not key.keys() <= _AXIS_NAMES:
        raise ValueError(f"All keys in 'key' must be valid axis names: {', '.join(sorted(_AXIS_NAMES))}")
    for name, kind in _AXIS_HINTS.items():
        if not isinstance(hints.get(name), kind):
            raise ValueError(f"{name} must be a {kind.__name__}, not {hints.get(name)!r}")
        if unknown := sorted(set(hints[name]) - key.keys()):
            raise ValueError(f"{name} names the axes {unknown}, which are not in 'key'")
    return [Axis(size, hints["split_params"].get(axis), hints["tiling_params"].get(axis)) for axis, size in key.items()]


def _shape_within(sizes: list[int], elements: int, favourite: int | None) -> list[int]:
    """Lengths double in turn, or the favourite's first, until the tile is full. Each is a power of two or its size."""
    shape = [1] * len(sizes)
    while growing := [axis for axis, size in enumerate(sizes) if shape[axis] < size]:
        if 2 * math.prod(shape) > elements:
            break
        axis = favourite if favourite in growing else min(reversed(growing), key=shape.__getitem__)
        shape[axis] = min(2 * shape[axis], sizes[axis])
    return shape


def _round_up(number: int, step: int) -> int:
    return -(-number // step) * step


def _fixed_programs(axis: Axis, arguments: dict[str, Any], uses: BlockUses) -> int | None:
    """How many programs share the axis, unless the grid follows the split."""
    grid, split = arguments["grid"], axis.split or ""
    fine, coarse = (grid(arguments | {split: n}) if callable(grid) else grid for n in (1, arguments[axis.size] + 1))
    if fine != coarse or arguments[axis.size] <= 1:
        return None
    grid_axis = uses.splits.get(split)
    if grid_axis is None:
        raise ValueError(f"the grid does not depend on {split}, so it cannot be tuned; pass it, or give configs")
    return max((*fine, 1, 1)[grid_axis], 1)


def _fit(axis: Axis, values: dict[str, int], given: dict[str, Any], uses: BlockUses) -> None:
    """Adjust the invented `values` so that the programs cover the axis, and the tile divides the split."""
    tile = axis.tile or ""
    if axis.split in values:
        if programs := _fixed_programs(axis, given | values, uses):
            values[axis.split] = _round_up(given[axis.size], programs) // programs
        if tile in values:
            values[tile] = min(values[tile], values[axis.split])
        values[axis.split] = _round_up(values[axis.split], (given | values).get(tile, 1))
    elif axis.split in given:
        values[tile] = next(length for length in range(values[tile], 0, -1) if given[axis.split] % length == 0)


class AutoTilingTuner(Autotuner):
    def __init__(
        self,
        fn: Any,
        arg_names: list[str],
        configs: Any,
        key: Any,
        *options: Any,
        hints: dict[str, Any] | None = None,
        **named_options: Any,
    ) -> None:
        super().__init__(fn, arg_names, configs, key, *options, **named_options)
        self.hints = hints or {}
        self.user_configs = list(configs or ())
        self.auto_gen_config = not configs or bool(self.hints.get("auto_gen_config"))
        self._hinted_axes = _hinted_axes(key, self.hints)
        self._sizes = list(self._key_places)
        if self.auto_gen_config:  # invented sizes suit only the constants that came with them
            self._constants = {each.name: each.num for each in jit_function_in(fn).params if each.is_constexpr}
            self._key_places |= self._constants

    def _choose(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Config:
        if not self.auto_gen_config:
            return super()._choose(args, kwargs)
        grid = kwargs["grid"]  # a fixed one decides how much each program must cover
        key = (*tuning_key(self._key_places, args, kwargs), None if callable(grid) else tuple(grid))
        return self.cache.get(key) or self._tune_once(key, args, kwargs)

    def _candidates(self, kwargs: dict[str, Any]) -> list[Config]:
        if self.auto_gen_config:
            self.configs = [*self._invent(self.nargs | kwargs), *self.user_configs]
        return super()._candidates(kwargs)

    def _error_when_none_runs(self, first: Exception) -> Exception:
        return RuntimeError(f"No valid triton configs. {type(first).__name__}: {first}")

    def _invent(self, arguments: dict[str, Any]) -> list[Config]:
        kernel = jit_function_in(self.fn)
        ruled = {name for layer in layers(self.fn) if isinstance(layer, Heuristics) for name in layer.values}
        defaults = {each.name: each.default for each in kernel.params if each.has_default}
        given = defaults | arguments
        missing = [name for name in self.arg_names if name not in given and name not in ruled]

        uses = BlockUses(kernel.tree)
        axes = self._hinted_axes or uses.axes(self._sizes, self._constants.keys() - self._sizes)
        axes = [axis for axis in axes if axis.size in given and (axis.split in missing or axis.tile in missing)]
        if unexplained := [name for name in missing if not any(name in (axis.split, axis.tile) for axis in axes)]:
            raise ValueError(
                f"Missing required arguments: {unexplained}. Pass them, or give configs: a block size is invented "
                "only if it multiplies a program id or steps a loop, and is masked against an argument in `key`."
            )

        sizes = [operator.index(given[axis.size]) for axis in axes]
        other_lengths = math.prod(max(given[name], 1) for name in uses.lengths if isinstance(given.get(name), int))
        plans: list[tuple[int, int | None]] = [(elements, None) for elements in _TILE_ELEMENTS]
        plans += [(_TILE_ELEMENTS[0], favourite) for favourite in range(len(axes))]
        configs = []
        for elements, favourite in plans:
            lengths = zip(axes, _shape_within(sizes, elements // other_lengths, favourite), strict=True)
            # Starting a program costs next to nothing here, so one gains nothing by covering several tiles.
            values = {name: n for axis, n in lengths for name in missing if name in (axis.split, axis.tile)}
            for axis in axes:
                _fit(axis, values, given, uses)
            configs.append(Config(values))
        return list(dict.fromkeys(configs))
