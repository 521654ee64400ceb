"""Bad arguments, disagreement, and ranks that die or stop."""

import os
import random
import signal
import time
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch_npu

from lowland.distributed import ArgumentError, ProcessGroupHCCL, settings

TOPOLOGIES = pytest.mark.parametrize("hosts", [3, (0, 0, 1), (0, 1, 1)], ids=str)


def disagree(rank, size):
    odd = rank == 2
    ones = torch.ones(12).npu()
    cases = [
        (
            lambda: dist.all_reduce(ones[: 8 if odd else 4]),
            r"ranks 0, 1 called all_reduce\(4 x float32, SUM\); rank 2 called all_reduce\(8 x",
        ),
        (lambda: dist.all_reduce(ones.int() if odd else ones), r"12 x float32.*rank 2 called all_reduce\(12 x int32"),
        (lambda: dist.all_reduce(ones, dist.ReduceOp.MAX if odd else dist.ReduceOp.SUM), "SUM.*rank 2 .*MAX"),
        (lambda: dist.barrier() if odd else dist.broadcast(ones, 1), r"root 1\); rank 2 called barrier"),
        (lambda: dist.all_reduce(ones[: 1 + odd], async_op=True).get_future().wait(), "ranks disagree"),
        (
            lambda: dist.all_to_all_single(ones, ones.clone(), [4, 4, 4], [3, 4, 5] if odd else None),
            "rank 2 sends 3 .* to rank 0, which expects 4",
        ),
    ]
    for call, message in cases:
        with pytest.raises(RuntimeError, match=message):
            call()
    dist.all_reduce(ones)
    assert ones.tolist() == [3] * 12

    with pytest.raises(dist.DistBackendError, match="rank 0 sent 12 x float32 to rank 2, which expected 5 x float32"):
        if rank != 1:
            dist.recv(ones[:5], 0) if odd else dist.send(ones, 2)
        dist.barrier()


@TOPOLOGIES
def test_ranks_that_disagree_all_hear_how(ranks, hosts):
    ranks(disagree, hosts)


def pass_bad_arguments(rank, size):
    ones = torch.ones(4).npu()
    tiled = torch_npu.npu_format_cast(torch.ones(4, 4).npu(), 29)
    cases = [
        (lambda: dist.all_reduce(ones, dist.ReduceOp.BXOR), "cannot reduce float32 with BXOR"),
        (lambda: dist.all_reduce(ones.to(torch.float8_e5m2), async_op=True), "cannot reduce float8_e5m2"),
        (lambda: dist.all_reduce(torch.ones(4).to_sparse()), "dense tensors"),
        (lambda: dist.group.WORLD._get_backend(ones.device).allreduce([ones.to("meta")]), "not one on meta"),
        (lambda: dist.all_reduce(tiled[1:]), "storage_offset must be 0"),
        (lambda: dist.broadcast(ones, 5), "the root is rank 5"),
        (lambda: dist.isend(ones, 2), "the peer is rank 2"),
        (lambda: dist.all_gather([ones], ones), "one for each of 2 ranks"),
        (lambda: dist.all_gather([ones, ones.cpu()], ones), "and on cpu"),
        (lambda: dist.all_gather_into_tensor(ones, ones), "expected 2 ranks times 4"),
        (lambda: dist.all_gather_into_tensor(ones, ones[:2].int()), "float32 and of int32"),
        (lambda: dist.reduce_scatter(ones, [ones[:1], ones[:2]]), "the output has 4 elements"),
        (lambda: dist.reduce_scatter(ones[:3], [ones, ones]), "the output has 3 elements"),
        (lambda: dist.reduce_scatter(ones, [ones]), "one for each of 2 ranks"),
        (lambda: dist.all_to_all_single(ones, ones, [1, 1], [2, 2]), "Split sizes"),
        (lambda: dist.all_to_all_single(ones, ones, [5, -1], [2, 2]), "Split sizes"),
    ]
    for call, message in cases * (rank == 0):  # alone, so a call that reached the group would hang
        with pytest.raises(RuntimeError, match=message):
            call()
    dist.all_reduce(tiled)
    assert tiled.sum().item() == 32

    child = os.fork()
    if child == 0:
        with pytest.raises(RuntimeError, match="forked"):
            dist.barrier()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    group = dist.group.WORLD
    dist.destroy_process_group()
    with pytest.raises(RuntimeError, match="destroyed"):
        group.barrier().wait()


def test_bad_arguments_raise_before_any_data_moves(ranks):
    ranks(pass_bad_arguments, 2)


def work_until_failure(rank, size):
    values, incoming = torch.ones(200000), torch.ones(200000)
    dist.barrier()
    Path(f"ready{rank}").touch()
    with pytest.raises(dist.DistBackendError) as failure:
        while True:
            dist.all_reduce(values, dist.ReduceOp.MAX)
            send = dist.isend(values, (rank + 1) % size)
            dist.recv(incoming, (rank - 1) % size)
            send.wait()
            dist.broadcast(values, 1, async_op=True).wait()
    failed = time.monotonic()
    with pytest.raises(dist.DistBackendError):
        dist.barrier()
    return failed, str(failure.value)


def start_work(ranks, hosts, seed, **options):
    ranks.start(work_until_failure, hosts, **options)
    ranks.await_files("ready0", "ready1", "ready2")
    time.sleep(random.Random(seed).uniform(0, 0.05))


@pytest.mark.parametrize(("hosts", "victim"), [(3, 0), (3, 2), ((0, 0, 1), 0), ((0, 0, 1), 1), ((0, 0, 1), 2)], ids=str)
def test_a_killed_rank_is_named_within_two_seconds(ranks, hosts, victim):
    start_work(ranks, hosts, victim)
    ranks.processes[victim].kill()
    killed = time.monotonic()
    for failed, message in ranks.results(but=[victim]):
        assert f"rank {victim} died" in message and failed - killed < 2


def pass_a_long_message(rank, size):
    values = torch.zeros(1 << 28, dtype=torch.uint8)
    if rank == 0:
        values[0] = 1
        dist.send(values, 1)
    else:
        receiving = dist.irecv(values, 0)
        while not values[0]:
            time.sleep(0.0001)
        os.kill(int(Path("sender").read_text()), signal.SIGKILL)
        with pytest.raises(dist.DistBackendError, match="rank 0 died"):
            receiving.wait()


def test_a_sender_that_dies_half_way_through_a_message(ranks):
    ranks.start(pass_a_long_message, (0, 1))
    (ranks.folder / "sender").write_text(str(ranks.processes[0].pid))
    ranks.results(but=[0])


def wait_for_stopped_rank(rank, size):
    dist.barrier()
    dist.group.WORLD.set_timeout(timedelta(seconds=1))
    if rank == 1:
        time.sleep(0.1)
        os.kill(os.getpid(), signal.SIGSTOP)
    start = time.monotonic()
    with pytest.raises(dist.DistBackendError, match=r"timed out after .* s in \w+, waiting for rank 1$"):
        dist.all_reduce(torch.ones(1))
    return time.monotonic() - start


@TOPOLOGIES
def test_a_stopped_rank_ends_in_the_timeout(ranks, hosts):
    ranks.start(wait_for_stopped_rank, hosts)
    assert 1 <= max(ranks.results(but=[1])) < 20


def group_memory():
    """The mapped and the resident KiB."""
    block = Path("/proc/self/smaps").read_text().partition("/memfd:lowland-group")[2].splitlines()
    return [int(next(line for line in block if line.startswith(name)).split()[1]) for name in ("Size:", "Rss:")]


def measure_memory(rank, size):
    used = []
    for count in (1 << 19, 1 << 24):
        dist.all_reduce(torch.ones(count))
        used.append(group_memory())
    assert "/dev/shm" not in "".join(
        line for line in Path("/proc/self/maps").read_text().splitlines() if "lowland" in line or "torch_" in line
    )
    return used


def test_memory_does_not_grow_with_the_message_and_is_not_in_dev_shm(ranks):
    for small, large in ranks(measure_memory, 2):
        assert small == large and large[0] < 2048


def test_timeouts_from_the_environment(monkeypatch):
    chosen = settings.Options(_timeout=timedelta(seconds=100))
    monkeypatch.setenv("HCCL_EXEC_TIMEOUT", "7200")
    assert (settings.call_timeout(settings.Options()), settings.call_timeout(chosen)) == (7200, 100)
    monkeypatch.setenv("HCCL_EXEC_TIMEOUT", "0")
    assert settings.call_timeout(settings.Options()) == settings.FOREVER
    assert settings.call_timeout(settings.Options(hccl_config={"hccl_exec_timeout": 5})) == 5
    monkeypatch.setenv("HCCL_EXEC_TIMEOUT", "soon")
    with pytest.raises(ArgumentError, match="HCCL_EXEC_TIMEOUT is 'soon'"):
        settings.call_timeout(chosen)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"hccl_config": {"hccl_exec_timout": 5}}, "did you mean 'hccl_exec_timeout'"),
        ({"hccl_config": {"HCCL_EXEC_TIMEOUT": 5}}, "did you mean 'hccl_exec_timeout'"),
        ({"hccl_config": {"hccl_exec_timeout": -1, "hccl_buffer_size": 200}}, "hccl_exec_timeout is -1"),
        ({"op_timeout": timedelta(seconds=-1)}, "op_timeout is -1"),
    ],
)
def test_a_timeout_that_would_be_ignored_is_refused(options, message):
    with pytest.raises(ArgumentError, match=message):
        settings.call_timeout(settings.Options(**options))


def test_a_check_for_nan_is_refused(monkeypatch):
    monkeypatch.setenv("TORCH_DIST_NAN_CHECK", "1")
    with pytest.raises(NotImplementedError, match="TORCH_DIST_NAN_CHECK"):
        ProcessGroupHCCL(dist.HashStore(), 0, 1)


def ask_for_allowed_hosts(rank, size):
    with pytest.raises(NotImplementedError, match="HCCL_WHITELIST_DISABLE=0 asks for"):
        dist.init_process_group("hccl", store=dist.FileStore("store", size), rank=rank, world_size=size)


def test_a_list_of_allowed_hosts_is_refused_where_it_would_matter(ranks):
    ranks(ask_for_allowed_hosts, (0, 1), join=False, environment={"HCCL_WHITELIST_DISABLE": "0"})


def test_interface_patterns():
    interfaces = ["lo", "docker0", "eth10", "eth1"]
    chosen = {
        pattern: settings.choose_interface(pattern, interfaces)
        for pattern in ("ib, eth,", "=eth1", "^docker", "^=docker0,eth10")
    }
    assert list(chosen.values()) == ["eth10", "eth1", "eth10", "eth1"]
    with pytest.raises(ArgumentError, match="matches none"):
        settings.choose_interface("=eth", interfaces)
