"""One rank of `lowland bench collectives`. hccl and Gloo take turns in the same processes; rank 0 prints JSON lines."""

import importlib
import json
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

import lowland.device
from lowland._core import cpu
from lowland.ops.collectives.sums import npu_quant_all_reduce

_ROUNDS = 7

# Makes one call, and returns its result.
Contender = Callable[[], Tensor]


def _plain(operation: str, size: int, group: Any, place: str) -> Contender:
    ranks = dist.get_world_size()
    count = size // 4 if operation in ("all_reduce", "broadcast") else max(1, size // 4 // ranks) * ranks
    whole = (torch.arange(count) % 1009 * (dist.get_rank() + 1)).float().to(place)
    other, part = torch.empty_like(whole), whole[: count // ranks].clone()
    calls: dict[str, Contender] = {
        "all_reduce": lambda: dist.all_reduce(whole, group=group) or whole,
        "broadcast": lambda: dist.broadcast(whole, 0, group=group) or whole,
        "all_gather": lambda: dist.all_gather_into_tensor(whole, part, group=group) or whole,
        "reduce_scatter": lambda: dist.reduce_scatter_tensor(part, whole, group=group) or part,
        "all_to_all": lambda: dist.all_to_all_single(other, whole, group=group) or other,
    }
    return calls[operation]


def _quantised(shape: list[int], gloo: Any) -> dict[str, Contender]:
    torch.manual_seed(dist.get_rank())
    x = torch.randint(-128, 128, shape, dtype=torch.int8)
    scales = torch.randint(1, 100, [*shape[:-1], shape[-1] // 128]).float()  # whole, so that any order gives one sum
    world: Any = dist.distributed_c10d._get_default_group()._get_backend(torch.device("npu"))
    on_npu = (x.to("npu"), scales.to("npu"), world.get_hccl_comm_name(dist.get_rank()), dist.get_world_size())

    def with_gloo() -> Tensor:
        total = x.view(-1, 128).float().mul_(scales.view(-1, 1)).view(shape)
        dist.all_reduce(total, group=gloo)
        return total

    return {"hccl": lambda: npu_quant_all_reduce(*on_npu, output_dtype=torch.float32), "gloo": with_gloo}


def _time(contender: Contender, calls: int) -> float:
    """Seconds a call on the slowest rank."""
    dist.barrier()
    start = time.perf_counter()
    for _ in range(calls):
        contender()
    seconds = torch.tensor((time.perf_counter() - start) / calls, dtype=torch.float64)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return seconds.item()


def _race(operation: str, contenders: dict[str, Contender], seconds: float) -> None:
    result = contenders["hccl"]().cpu()
    if not torch.equal(result, contenders["gloo"]()):
        raise SystemExit(f"{operation}: hccl and Gloo give different results")
    calls = {
        name: 1 + int(seconds / _ROUNDS / min(_time(each, 2), _time(each, 2))) for name, each in contenders.items()
    }
    rounds = [{name: _time(each, calls[name]) for name, each in contenders.items()} for _ in range(_ROUNDS)]
    size = result.nbytes * (dist.get_world_size() if operation == "reduce_scatter" else 1)
    if dist.get_rank() == 0:
        medians = {name: statistics.median(times[name] for times in rounds) for name in contenders}
        print(json.dumps({"operation": operation, "ranks": dist.get_world_size(), "bytes": size, **medians}))


def main(plan: dict[str, Any], rank: int) -> None:
    lowland.device.register()
    importlib.import_module("torch_npu")
    warnings.simplefilter("ignore", FutureWarning)  # PyTorch 2.13 renames two calls that 2.11 has no other name for
    torch.set_num_threads(max(1, cpu.count() // plan["ranks"]))
    dist.init_process_group("hccl", f"file://{plan['store']}", timedelta(minutes=2), plan["ranks"], rank)
    gloo = dist.new_group(backend="gloo")
    for operation in plan["operations"]:
        if operation == "quant_all_reduce":
            _race(operation, _quantised(plan["quant_shape"], gloo), plan["seconds"])
            continue
        for size in plan["sizes"]:
            contenders = {"hccl": _plain(operation, size, None, "npu"), "gloo": _plain(operation, size, gloo, "cpu")}
            _race(operation, contenders, plan["seconds"])
    dist.destroy_process_group()


if __name__ == "__main__":
    main(json.loads(sys.argv[1]), int(sys.argv[2]))
