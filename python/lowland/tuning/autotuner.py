"""Times a kernel's configurations once for each key, and launches with the fastest."""

import contextlib
import functools
import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from lowland._core.runtime import tuning_key
from lowland.jit import JITFunction, KernelInterface, hooks
from lowland.jit.arguments import place_of
from lowland.jit.environment import warn_once
from lowland.jit.errors import (
    AutotunerError,
    CompileTimeAssertionFailure,
    MLIRCompilationError,
    OutOfResources,
    PTXASError,
)
from lowland.jit.host.timing import Work, describe_hardware, quantiles_of
from lowland.settings import is_switched_on
from lowland.tuning import notes, testing
from lowland.tuning.config import Config
from lowland.tuning.layers import jit_function_in, layers
from lowland.tuning.race import race
from lowland.tuning.rehearsal import CannotRehearse, Rehearsal

_QUANTILES = (0.5, 0.2, 0.8)
_CANNOT_RUN = [math.inf] * len(_QUANTILES)

# One tuning at a time, or each would time the other's work too.
_tuning = threading.RLock()


def _unlock_in_child() -> None:
    global _tuning
    _tuning = threading.RLock()


os.register_at_fork(after_in_child=_unlock_in_child)


def _fill(array: Any, values: Any) -> None:
    """For tensors, whether or not they need gradients, and NumPy arrays."""
    (array.detach() if hasattr(array, "detach") else array)[...] = values


class Autotuner(KernelInterface):
    # A configuration that fails with one of these is passed over; any other error is the kernel's, and is raised.
    _disqualifying_errors: tuple[type[Exception], ...] = (
        CompileTimeAssertionFailure,
        MLIRCompilationError,
        OutOfResources,
        PTXASError,
    )
    _sees_to_updates = False
    _rehearsal: Rehearsal | None = None

    def __init__(
        self,
        fn: Any,
        arg_names: list[str],
        configs: Iterable[Config] | None,
        key: Any,
        reset_to_zero: Iterable[str] | None = None,
        restore_value: Iterable[str] | None = None,
        pre_hook: Callable[..., Any] | None = None,
        post_hook: Callable[..., Any] | None = None,
        prune_configs_by: dict[str, Any] | None = None,
        warmup: float | None = None,
        rep: float | None = None,
        use_cuda_graph: bool = False,
        do_bench: Callable[..., Any] | None = None,
        cache_results: bool | None = None,
    ) -> None:
        self.fn = fn
        *_, self.base_fn = layers(fn)
        self.arg_names = arg_names
        self.configs = list(configs or ()) or [Config({})]
        self.keys = key
        self.cache: dict[tuple[Any, ...], Config] = {}
        self.nargs: Any = None

        self.reset_to_zero = list(reset_to_zero or ())
        self.restore_value = list(restore_value or ())
        # A caller who names what to restore, even if that is nothing, answers for what lowland cannot copy.
        self._sees_to_updates = restore_value is not None or post_hook is not None
        self.restore_copies: dict[str, Any] = {}
        self.user_defined_pre_hook = pre_hook is not None
        self.user_defined_post_hook = post_hook is not None
        self.pre_hook = pre_hook or self._reset_and_save
        self.post_hook = post_hook or self._restore

        pruning = prune_configs_by or {}
        self.early_config_prune = pruning.get("early_config_prune")
        self.perf_model = pruning.get("perf_model")
        self.configs_top_k = pruning.get("top_k", 1.0)

        # The race sets its own pace, so these three are only kept for subclasses to read.
        self.num_warmups, self.num_reps, self.use_cuda_graph = warmup, rep, use_cuda_graph
        self.do_bench = do_bench or testing.do_bench
        self.user_defined_do_bench = do_bench is not None
        if cache_results is None:  # a caller's own hooks and timer should not be skipped unasked
            cache_results = not (pre_hook or post_hook or do_bench) and is_switched_on("TRITON_CACHE_AUTOTUNING", True)
        self.cache_results = cache_results

        names = key.values() if isinstance(key, dict) else key or ()
        self._key_places = {name: arg_names.index(name) for name in names if name in arg_names}

    def run(self, *args: Any, **kwargs: Any) -> Any:
        config = self.best_config = self._choose(args, kwargs)
        keywords = config.all_kwargs()
        keywords.update(kwargs)
        if config.pre_hook:
            config.pre_hook(self._by_name(args, keywords))
        return self.fn.run(*args, **keywords)

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        is_stock = type(self) is Autotuner and type(self.fn) is JITFunction
        is_stock = is_stock and Autotuner.run is _STOCK_RUN and "run" not in self.__dict__
        return functools.partial(self._launch, grid) if is_stock else super().__getitem__(grid)

    def _launch(self, grid: Any, /, *args: Any, **kwargs: Any) -> Any:
        """What `run` does, with fewer dictionaries where the choice is already made."""
        config = self._chosen(args, kwargs)
        if config is None or config.pre_hook or "grid" in kwargs or "warmup" in kwargs:
            return self.run(*args, **{"grid": grid, "warmup": False} | kwargs)
        self.best_config = config
        return self.fn[grid](*args, **{**config.kwargs, **config._options, **kwargs})

    def warmup(self, *args: Any, **kwargs: Any) -> list[Any]:
        """Compile every configuration that pruning leaves."""
        with self._tuning_for(args):
            configs = self._candidates(kwargs)
        return [self.fn.warmup(*args, **config.all_kwargs() | kwargs) for config in configs]

    def _chosen(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Config | None:
        return self.configs[0] if len(self.configs) == 1 else self.cache.get(tuning_key(self._key_places, args, kwargs))

    def _choose(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Config:
        return self._chosen(args, kwargs) or self._tune_once(tuning_key(self._key_places, args, kwargs), args, kwargs)

    def _tune_once(self, key: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Config:
        with self._tuning_for(args):
            if kwargs.get("warmup"):  # nothing would run, so nothing can be learnt
                return self._candidates(kwargs)[0]
            if key not in self.cache:  # another thread may have been first
                self.cache[key] = self._tune(key, args, kwargs)
            return self.cache[key]

    @contextlib.contextmanager
    def _tuning_for(self, args: tuple[Any, ...]) -> Iterator[None]:
        with _tuning:
            self.nargs = self._by_name(args, {})
            try:
                yield
            finally:
                self.nargs = None

    def _by_name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(self.arg_names, args, strict=False), **kwargs)

    def _candidates(self, kwargs: dict[str, Any]) -> list[Config]:
        """The configurations worth timing for the launch whose positional arguments are in `nargs`."""
        return self.prune_configs(kwargs)

    def prune_configs(self, kwargs: dict[str, Any]) -> list[Config]:
        configs = self.configs
        if self.early_config_prune:
            configs = list(self.early_config_prune(configs, self.nargs, **kwargs))
            if not configs:
                raise AutotunerError(
                    f"early_config_prune left {self.base_fn.__name__} no configuration; keep at least one"
                )
        if not (model := self.perf_model):
            return configs
        count = self.configs_top_k
        if isinstance(count, float) and count <= 1:
            count = int(count * len(self.configs))
        if not isinstance(count, int):
            raise TypeError(f"top_k is {count!r}; expected an int, or a float of at most 1.0")
        if len(configs) <= count:
            return configs
        return sorted(configs, key=lambda config: model(**self.nargs | config.all_kwargs() | kwargs))[: max(count, 1)]

    def _tune(self, key: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Config:
        started = time.monotonic()
        configs = self._candidates(kwargs)
        if twice := sorted({name for config in configs for name in config.kwargs if name in kwargs}):
            raise ValueError(f"Conflicting meta-parameters: {', '.join(twice)}. They are tuned, so do not pass them.")

        if len(configs) == 1:
            return configs[0]

        arguments = self.nargs | kwargs
        place = place_of(list(arguments.values()))
        gpu = place.ordinal if place.cuda else None
        note = self._note_name(key, arguments, gpu, configs) if self.cache_results and not hooks.rank_configs else None
        timings = notes.recall(note, configs) if note else {}
        recalled = bool(timings)
        if not recalled:
            try:
                with self._rehearsing():
                    timings = self._time_all(configs, args, kwargs, on_gpu=gpu is not None)
            except CannotRehearse as obstacle:
                timings, note = {self._untimed(configs, args, kwargs, obstacle): _CANNOT_RUN}, None
            if note:
                notes.remember(note, configs, timings)

        best = min(timings, key=timings.__getitem__)
        self.configs_timings = timings
        self.bench_time = time.monotonic() - started
        # Also when nothing was timed, so that a program's first run and its later ones give the same results.
        self.pre_hook(best.all_kwargs() | arguments, reset_only=True)
        if is_switched_on("TRITON_PRINT_AUTOTUNING"):
            how = "recalled from disk" if recalled else f"finished after {self.bench_time:.2f}s"
            print(f"Triton autotuning for function {self.base_fn.__name__}, with key {key}, {how}; ", end="")
            print(f"best config selected: {best};")
        return best

    @contextlib.contextmanager
    def _rehearsing(self) -> Iterator[Rehearsal]:
        """Launches of the kernel from this thread leave its arguments as they were."""
        with _tuning:
            if self._rehearsal:
                yield self._rehearsal
                return
            shows_results = self.user_defined_post_hook or bool(hooks.rank_configs)
            self._rehearsal = Rehearsal(shows_results, self._sees_to_updates)
            kernel = next((layer for layer in layers(self.fn) if isinstance(layer, JITFunction)), None)
            try:
                with self._rehearsal.of(kernel) if kernel else contextlib.nullcontext():
                    yield self._rehearsal
            finally:
                self._rehearsal = None

    def _untimed(
        self, configs: list[Config], args: tuple[Any, ...], kwargs: dict[str, Any], obstacle: Exception
    ) -> Config:
        """The first that compiles."""
        self._warn_untimed(obstacle)
        for config in configs[:-1]:
            with contextlib.suppress(*self._disqualifying_errors):
                self.fn.run(*args, **config.all_kwargs() | kwargs | {"warmup": True})
                return config
        return configs[-1]

    def _warn_untimed(self, obstacle: Exception) -> None:
        warn_once(
            f"{self.base_fn.__name__} is not tuned, and takes its first configuration: it {obstacle}, so trials could "
            "not be undone. To tune it, give restore_value, which may be [] if a repeated launch changes nothing."
        )

    def _note_name(self, key: Any, arguments: dict[str, Any], gpu: int | None, configs: list[Config]) -> str:
        kernel = jit_function_in(self.fn)
        # Constants outside the key count too: another program's choice might not even compile with ours.
        constants = [arguments.get(parameter.name) for parameter in kernel.params if parameter.is_constexpr]
        return notes.name_for([kernel.cache_key, describe_hardware(gpu), key, constants], configs)

    def _time_all(
        self, configs: list[Config], args: tuple[Any, ...], kwargs: dict[str, Any], on_gpu: bool
    ) -> notes.Timings:
        if hooks.rank_configs:
            return hooks.rank_configs(self, configs, args, kwargs)
        if self.do_bench is not testing.do_bench or type(self)._bench is not Autotuner._bench:
            return {config: self._bench(*args, config=config, **kwargs) for config in configs}
        failures: dict[Config, Exception] = {}

        def prepare(config: Config) -> Work | None:
            try:
                self._try(config, args, kwargs | {"warmup": True})
            except self._disqualifying_errors as error:
                failures[config] = error
                return None
            if not rehearsal.has_run:  # making the copies and touching their pages must count against no one
                self._try(config, args, kwargs)
            return functools.partial(self._try, config, args, kwargs)

        # Options that the hardware ignores make configurations twins, and the first stands for the rest.
        effects = [self._effect(config, on_gpu) for config in configs]
        twins = {config: configs[effects.index(effect)] for config, effect in zip(configs, effects, strict=True)}
        with self._rehearsing() as rehearsal:
            times = race(list(dict.fromkeys(twins.values())), prepare, on_gpu, rehearsal.prepare)
        if not times:
            raise self._error_when_none_runs(next(iter(failures.values())))
        timings = {config: quantiles_of(own, _QUANTILES) for config, own in times.items()}
        timings.update(dict.fromkeys(failures, _CANNOT_RUN))
        return {config: timings[twin] for config, twin in twins.items() if twin in timings}

    def _effect(self, config: Config, on_gpu: bool) -> Sequence[Any]:
        keywords = config.all_kwargs()
        names = [*self.arg_names, "num_warps", "num_stages", "maxnreg"] if on_gpu else self.arg_names
        return [config.pre_hook, *(keywords.get(name) for name in names)]

    def _error_when_none_runs(self, first: Exception) -> Exception:
        return first

    def _bench(self, *args: Any, config: Config, **kwargs: Any) -> Any:
        """Time one configuration with `do_bench`. Subclasses written for upstream Triton call and override this."""
        is_called_by_tune = self._rehearsal is not None
        try:
            with self._rehearsing():
                return self.do_bench(functools.partial(self._try, config, args, kwargs), quantiles=_QUANTILES)
        except self._disqualifying_errors:
            return _CANNOT_RUN
        except CannotRehearse as obstacle:
            if is_called_by_tune:
                raise
            self._warn_untimed(obstacle)
            return [1.0] * len(_QUANTILES)

    def _try(self, config: Config, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        rehearsal = self._rehearsal
        assert rehearsal
        keywords = config.all_kwargs() | kwargs
        arguments = self._by_name(args, keywords)
        if config.pre_hook:
            config.pre_hook(arguments)
        self.pre_hook(arguments)
        if config.pre_hook or self.user_defined_pre_hook or self.reset_to_zero:
            rehearsal.expire()
        failure = None
        try:
            self.fn.run(*args, **keywords)
        except BaseException as error:
            failure = error
            raise
        finally:
            try:
                self.post_hook(arguments, exception=failure)
            finally:
                rehearsal.undo()

    def _reset_and_save(self, arguments: dict[str, Any], reset_only: bool = False) -> None:
        for name in self.reset_to_zero:
            if arguments[name] is not None:
                _fill(arguments[name], 0)
        for name in () if reset_only else self.restore_value:
            if (array := arguments[name]) is not None:
                self.restore_copies[name] = array.detach().clone() if hasattr(array, "detach") else array.copy()

    def _restore(self, arguments: dict[str, Any], exception: BaseException | None) -> None:
        while self.restore_copies:
            name, copy = self.restore_copies.popitem()
            _fill(arguments[name], copy)


_STOCK_RUN = Autotuner.run  # profilers and libraries replace it
