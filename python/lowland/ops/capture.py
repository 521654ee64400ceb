"""The call of an opaque operator while an NPUGraph is being captured."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from lowland.device import shim
from lowland.device.npu import graphs
from lowland.ops.gradients import tracked_among
from lowland.ops.opaque import described

# Those whose lengths `NPUGraph.update` changes.
_UPDATABLE = ("npu_fused_infer_attention_score", "npu_fused_infer_attention_score_v2", "_npu_paged_attention")

Steps = Callable[..., Any]


def _weak(values: Any) -> Any:
    return tree_map_only(Tensor, shim.weak_tensor, values)


def _fill(targets: Any, results: Any) -> None:
    for target, result in zip(tree_leaves(targets), tree_leaves(results), strict=True):
        if isinstance(target, Tensor) and target.data_ptr() != result.data_ptr():
            target.copy_(result)


def captured_call(steps: Steps, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Captures the operator's steps. If they read a value, the graph calls them at each replay instead."""
    if steps.__name__ in _UPDATABLE and graphs.updatable_calls.get() is not None:
        return _updatable_call(steps, arguments, keywords)
    mark = shim.capture_mark()
    try:
        return steps(*arguments, **keywords)
    except RuntimeError:
        tensors = [each for each in tree_leaves((arguments, keywords)) if isinstance(each, Tensor)]
        if tracked_among(tensors) or not shim.undo_for_host_read(mark):  # autograd would not see a later call
            raise
    results = described(steps, *arguments, **keywords)
    targets, arguments, keywords = _weak((results, arguments, keywords))
    shim.capture_python_call(lambda: _fill(targets, steps(*arguments, **keywords)))
    return results


def _updatable_call(steps: Steps, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Captures it as a task group, behind an event that its update records."""
    updates, event = graphs.updatable_calls.get(), graphs.ExternalEvent()
    assert updates is not None
    event.wait()
    event.reset()
    graphs.updatable_calls.set(None)
    shim.begin_task_group()
    try:
        results = captured_call(steps, arguments, keywords)
    finally:
        group = shim.end_task_group()
        graphs.updatable_calls.set(updates)
    names = list(inspect.signature(steps).parameters)
    targets, given = _weak((results, dict(zip(names, arguments, strict=False)) | keywords))

    def update(changes: Mapping[str, Any]) -> None:
        given.update({name: value for name, value in changes.items() if name in names})
        shim.begin_capture(None, group)
        try:
            _fill(targets, captured_call(steps, (), given))
        finally:
            shim.end_capture(True)
        event.record()

    updates.append(update)
    return results
