"""The settings of torchair and npugraph_ex."""

import difflib
from collections.abc import Mapping
from typing import Any

_MODES = "max-autotune", "reduce-overhead", "npugraph_ex"
# These tune a card, or keep copies that are always made here.
_OPTIONS_WITHOUT_EFFECT = """
    _vllm_aclnn_static_kernel_sym_range capture_error_mode clone_input clone_output deadlock_check
    disable_static_kernel_compile_cache frozen_parameter inplace_pass input_inplace_pass remove_cat_ops remove_noop_ops
    reuse_graph_pool_in_same_fx static_kernel_compile super_kernel_debug_options super_kernel_optimize
    super_kernel_optimize_options use_graph_pool
""".split()
_OPTIONS = (
    "capture_limit",
    "force_eager",
    "pattern_fusion_pass",
    "post_grad_custom_pre_pass",
    "post_grad_custom_post_pass",
)


class _Section:
    """Settings that tune a card. Any may be set, to any depth, and none has an effect."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return vars(self).setdefault(name, _Section())

    def __bool__(self) -> bool:
        return False


class CompilerConfig:
    __slots__ = (
        *_OPTIONS,
        *("_mode", "aclgraph_config", "aoe_config", "debug", "dump_config", "experimental_config", "export"),
        *("fusion_config", "ge_config", "inference_config"),
    )

    def __init__(self) -> None:
        for name in self.__slots__:
            setattr(self, name, _Section())
        self.mode, self.capture_limit, self.force_eager, self.pattern_fusion_pass = _MODES[0], 64, False, True
        self.post_grad_custom_pre_pass = self.post_grad_custom_post_pass = None

    @property
    def mode(self) -> str:
        """Chooses between two ways to run a graph on a card. They are one here."""
        return self._mode

    @mode.setter
    def mode(self, mode: str) -> None:
        if mode not in _MODES:
            raise ValueError(f"mode is {mode!r}; expected one of {', '.join(_MODES)}")
        self._mode = mode

    @property
    def captures(self) -> bool:
        return not (self.force_eager or self.debug.run_eagerly)  # type: ignore[attr-defined]

    def apply_options(self, options: Mapping[str, Any] | None) -> None:
        """Those of `torch.compile`."""
        for name, value in (options or {}).items():
            if name in _OPTIONS:
                setattr(self, name, value)
            elif name not in _OPTIONS_WITHOUT_EFFECT:
                close = difflib.get_close_matches(name, [*_OPTIONS, *_OPTIONS_WITHOUT_EFFECT], 1)
                raise ValueError(
                    f"npugraph_ex has no option {name!r}" + (f"; did you mean {close[0]!r}?" if close else "")
                )
