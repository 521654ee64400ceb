"""`torch.npu.amp`."""

from lowland.device.npu.amp import autocast_mode, grad_scaler
from lowland.device.npu.amp.autocast_mode import autocast, custom_bwd, custom_fwd
from lowland.device.npu.amp.grad_scaler import GradScaler

__all__ = ["GradScaler", "autocast", "autocast_mode", "custom_bwd", "custom_fwd", "grad_scaler"]
