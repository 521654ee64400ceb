"""Loss scaling by Ascend's rules."""

from typing import Any

import torch
from torch import Tensor


class GradScaler(torch.amp.GradScaler):
    """An overflow skips every optimiser that has yet to step before the next `update`.

    With `dynamic=False` the scale stays at `init_scale`, and no step is skipped.
    """

    def __init__(
        self,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        dynamic: bool = True,
        enabled: bool = True,
    ) -> None:
        if enabled and not growth_factor > 1 > backoff_factor:
            raise ValueError(f"expected growth_factor > 1 > backoff_factor, not {growth_factor} and {backoff_factor}")
        super().__init__("npu", init_scale, growth_factor, backoff_factor, growth_interval, enabled)
        self._dynamic = dynamic

    def _unscale_grads_(
        self, optimizer: torch.optim.Optimizer, inv_scale: Tensor, found_inf: Tensor, allow_fp16: bool
    ) -> dict[torch.device, Tensor]:
        allow_fp16 |= hasattr(optimizer, "is_fused_optimizer")
        found = super()._unscale_grads_(optimizer, inv_scale, found_inf, allow_fp16)
        flags = list(found.values())
        for state in self._per_optimizer_states.values():
            flags += state["found_inf_per_device"].values()
        if not self._dynamic:
            for flag in flags:
                flag.zero_()
        elif len(flags) > 1:
            overflowed = torch.stack([flag.to(found_inf.device) for flag in flags]).amax()
            for flag in flags:
                flag.copy_(overflowed)
        return found

    def update(self, new_scale: Any = None) -> None:
        super().update(self.get_scale() if new_scale is None and not self._dynamic else new_scale)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | ({"dynamic": self._dynamic} if self._enabled else {})

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """The state of PyTorch's own scaler loads too."""
        super().load_state_dict(state_dict)
        self._dynamic = state_dict.get("dynamic", self._dynamic)
