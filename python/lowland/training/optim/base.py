"""What the fused optimisers share."""

import collections
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from lowland.check.watch import has_ascend_limits
from lowland.device import shim
from lowland.memory import is_distributed
from lowland.ops.arguments import FLOATS
from lowland.ops.updates.kernel import Row
from lowland.training.combining import is_combined_tensor_valid, npu_combine_tensors

Group = dict[str, Any]


def check_at_least_zero(**numbers: float) -> None:
    for name, number in numbers.items():
        if not number >= 0:
            raise ValueError(f"{name} is {number}; expected at least 0")


def check_fractions(**numbers: float) -> None:
    for name, number in numbers.items():
        if not 0 <= number < 1:
            raise ValueError(f"{name} is {number}; expected at least 0 and less than 1")


def _local(row: list[Any]) -> Row:
    """This rank's part of each, with the gradient placed as the parameter is."""
    row[1] = row[1].redistribute(row[0].device_mesh, row[0].placements)
    torch.autograd.graph.increment_version(row[0])
    return [each if each is None else each.to_local() for each in row]


class NpuFusedOptimizerBase(torch.optim.Optimizer):
    """A subclass names its states, and updates the parameters of a group that have one dtype, device and age."""

    is_fused_optimizer = True
    _is_elementwise = True

    def _states(self, group: Group) -> tuple[str | None, str | None, str | None]:
        raise NotImplementedError

    def _update(self, rows: list[Row], group: Group, step: int) -> None:
        """`step` counts from 1."""
        raise NotImplementedError

    def _new_state(self, name: str, weight: Tensor) -> Tensor:
        return torch.zeros_like(weight)

    def _prepare(self) -> None:
        """Comes before the updates of a step."""

    def _trained(self, groups: Iterable[Group] | None = None) -> list[Any]:
        return [each for group in groups or self.param_groups for each in group["params"] if each.grad is not None]

    def _check(self, weight: Any) -> None:
        name = type(self).__name__
        if weight.dtype not in FLOATS:
            raise TypeError(f"{name} takes float32, float16 or bfloat16 parameters, not {weight.dtype}")
        if weight.grad.layout is not torch.strided:
            raise RuntimeError(f"{name} does not take sparse gradients")
        if not self._is_elementwise and is_distributed(weight):
            raise NotImplementedError(f"{name} needs the norms of whole parameters, and does not take DTensors")

    @torch.no_grad()
    @has_ascend_limits
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        if shim.is_capturing():
            raise RuntimeError(f"{type(self).__name__}.step cannot be captured in a graph: it counts steps on the host")
        with torch.enable_grad():
            loss = closure() if closure else None
        for weight in self._trained():
            self._check(weight)
        self._prepare()
        for group in self.param_groups:
            names = self._states(group)
            batches: dict[tuple[Any, Any, int], list[Row]] = collections.defaultdict(list)
            for weight in self._trained([group]):
                state = self.state[weight]
                for name in names:
                    if name and state.get(name) is None:
                        state[name] = self._new_state(name, weight)
                state["step"] = int(state.get("step", 0)) + 1
                row = [weight, weight.grad, *[state[name] if name else None for name in names]]
                batch = batches[weight.dtype, weight.device, state["step"]]
                batch.append(_local(row) if is_distributed(weight) else row)
            for (_, _, step), rows in batches.items():
                self._update(rows, group, step)
        return loss

    @has_ascend_limits
    def zero_grad(self, set_to_none: bool = False) -> None:
        super().zero_grad(set_to_none)

    def clip_grad_norm_fused_(self, max_norm: float, norm_type: float = 2) -> Tensor:
        """Returns the norm, which is taken in float32."""
        gradients = [each.grad for each in self._trained()]
        norm = torch.nn.utils.get_total_norm(
            [torch.linalg.vector_norm(each, norm_type, dtype=torch.float32) for each in gradients], norm_type
        )
        torch.nn.utils.clip_grads_with_norm_(self._trained(), max_norm, norm)
        return norm

    def get_combined_params(self) -> list[Tensor | None]:
        """Those that have gradients, moved into one tensor for float32 and one for 16 bits."""
        return self._combined("_combined_weights", self._trained())

    def get_combined_grads(self) -> list[Tensor | None]:
        return self._combined("_combined_gradients", [each.grad for each in self._trained()])

    def _combined(self, attribute: str, tensors: list[Tensor]) -> list[Tensor | None]:
        combined = vars(self).setdefault(attribute, [None, None])
        for place, size in enumerate((4, 2)):
            parts = [each for each in tensors if each.element_size() == size]
            if not is_combined_tensor_valid(combined[place], parts):
                combined[place] = npu_combine_tensors(parts)
        return list(combined)
