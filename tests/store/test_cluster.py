"""What a cluster does while its hosts are well, or come and go in good order."""

import json
import random
import re
import signal
import socket
import struct
import subprocess
import sys
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from lowland.store import Store, StoreFullError
from lowland.store.daemon import connect

KIB, MIB = 1 << 10, 1 << 20


def blocks(count, size=1000, prefix="key"):
    return {f"{prefix}{number}": random.Random(f"{prefix}{number}").randbytes(size) for number in range(count)}


def put(store, values, **options):
    assert all(store.put_many(list(values), values.values(), **options))


def holds(store, values):
    return store.get_many(list(values)) == list(values.values())


def lowland(*arguments):
    return subprocess.run([sys.executable, "-m", "lowland", *map(str, arguments)], capture_output=True, text=True)


def test_every_call_reaches_another_hosts_keys(cluster):
    first, second, third = cluster.start(3)
    values = {f"size{size}": random.randbytes(size) for size in (0, 1, 63, 40 * KIB, 300 * KIB, 3 * MIB + 1)}
    values[b"\0\xff" * 128] = b"the longest key"
    put(first, values)
    assert holds(second, values) and holds(third, values)
    assert second.size("size63") == 63 and second.exists(["size0", "absent"]) == [True, False]
    assert second.put("own", b"x") and not second.put("size1", b"another") and holds(second, values)
    assert third.longest_prefix(["size1", "own", "absent", "size63"]) == 2
    assert third.holders(["size1", "own", "absent"]) == [[0], [1], []]
    pieces = [bytearray(3), bytearray(60)]
    assert b"".join(third.get_into("size63", pieces)) == values["size63"]
    with pytest.raises(ValueError, match="has 63 bytes"):
        third.get_into("size63", bytearray(64))
    assert third.remove_many(["size1", "absent"]) == [True, False] and "size1" not in first
    assert second.put("size1", b"again") and first.get("size1") == b"again"
    third.clear()
    assert cluster.figures("keys") == cluster.figures("directory_keys") == cluster.figures("used_bytes") == [0] * 3


def test_a_batch_takes_few_requests_and_the_directory_is_spread(cluster):
    first, second, _ = cluster.start(3)
    values = blocks(16384, 16)
    put(first, values)
    assert holds(second, values)
    before = cluster.figures("peer_requests_total")
    put(first, more := blocks(16384, 16, "more"))
    assert holds(second, more) and all(first.remove_many(list(more)))
    # A lookup and a claim with each owner; then a lookup with each, and at worst a fetch after each of those.
    requests = [after - earlier for earlier, after in zip(before, cluster.figures("peer_requests_total"), strict=True)]
    assert requests[0] == 3 + 3 and 3 + 1 <= requests[1] <= 3 + 3 and requests[2] == 0
    assert all(5000 < count < 6000 for count in cluster.figures("directory_keys"))
    assert all(second.remove_many(list(values))) and cluster.figures("keys") == [0] * 3


def test_a_batch_larger_than_the_readers_pool(cluster):
    (large,), (small,) = cluster.start(1), cluster.start(1, "--memory=256KiB")
    values = blocks(40, 100 * KIB)
    put(large, values | {"huge": bytes(MIB)})
    assert holds(small, values)
    with pytest.raises(StoreFullError):
        small.get("huge")


def test_a_large_get_comes_in_instalments_that_a_remove_cuts_short(cluster):
    holder, reader = cluster.start(2, "--memory=128MiB")
    values = blocks(100, MIB)
    put(holder, values)
    assert reader.put("own", b"x")
    mixed = {"absent": None, **values, "own": b"x"}
    assert holds(reader, mixed) and reader.status()["held_bytes"] == 0
    assert cluster.figures("received_bytes_total")[1] == 100 * MIB  # nothing was fetched twice

    def ask(op, items, argument=0):
        body = b"".join(struct.pack("<QH", number, len(key)) + key for number, key in items)
        link.sendall(struct.pack("<IHHII", len(body), op, 0, len(items), argument) + body)
        return replies.read(struct.unpack("<II", replies.read(8))[0])

    def fetch(keys):
        reply, position, outcomes = ask(7, [(MIB, key.encode()) for key in keys]), 0, []
        for _ in keys:
            outcome, _, extents = struct.unpack_from("<BBH", reply, position)
            position += 24 + 16 * extents
            outcomes.append(outcome)
        return outcomes

    with socket.socket(socket.AF_UNIX) as link, link.makefile("rb") as replies:  # a client that asks again much later
        link.connect(cluster.hosts[1].socket)
        ask(1, [(0, b"name")], 1)
        rest = [key for key, outcome in zip(values, fetch(values), strict=True) if outcome == 255]
        assert rest and all(holder.remove_many(rest)) and fetch(rest) == [1] * len(rest)


def test_values_in_many_runs_cross_whole(cluster):
    stores = cluster.start(2, "--memory=2MiB")
    for index, store in enumerate(stores):  # leaves both pools in holes of 4 KiB
        filler = blocks(512, 4 * KIB, f"filler{index}-")
        put(store, filler)
    stores[0].remove_many([f"filler{index}-{number}" for index in (0, 1) for number in range(0, 512, 2)])
    values = blocks(2, 400 * KIB + 1)
    put(stores[0], values)
    assert holds(stores[1], values)


@pytest.mark.parametrize("count", [2, 3])  # of two, the winner's replica can only go to the loser
def test_racing_puts_have_one_winner(cluster, count):
    stores, keys = cluster.start(count, "--replicas=2"), [f"key{number}" for number in range(300)]
    barrier = threading.Barrier(count)

    def race(rank, key):
        barrier.wait()
        return stores[rank].put(key, bytes([rank]) * 100)

    with ThreadPoolExecutor(count) as threads:
        won = [list(threads.map(race, range(count), [key] * count)) for key in keys]
    assert all(sum(row) == 1 for row in won) and sum(cluster.figures("conflicts_total")) > 0
    assert all(len(ranks) >= 2 for ranks in stores[0].holders(keys))
    for store in stores:
        assert store.get_many(keys) == [bytes([row.index(True)]) * 100 for row in won]


def test_replicas_and_preferred_hosts(cluster):
    first, _, third = cluster.start(3)
    cases = [
        (1, [], [0]),
        (1, [2], [2]),
        (2, [2], [0, 2]),
        (2, [1, 2], [1, 2]),
        (None, [1, 0], [0, 1]),
        (8, [], [0, 1, 2]),
    ]
    for number, (replicas, hosts, holders) in enumerate(cases):
        assert first.put(str(number), b"value", replicas=replicas, hosts=hosts)
        assert first.holders([str(number)]) == [holders] and third.get(str(number)) == b"value"
    assert first.put("plain", b"") and first.holders(["plain"]) == [[0]]
    with pytest.raises(RuntimeError, match="no host of the cluster has rank 7"):
        first.put("k", b"", hosts=[7])
    for options in ({"replicas": 0}, {"replicas": 9}, {"hosts": [1, 1]}, {"replicas": 1, "hosts": [0, 1]}):
        with pytest.raises(ValueError):
            first.put("k", b"", **options)


def test_too_few_copies_are_reported(cluster):
    (large,), _ = cluster.start(1), cluster.start(1, "--memory=64KiB")
    with pytest.raises(StoreFullError):
        large.put("key", bytes(MIB), replicas=2)


def test_one_host_takes_the_same_calls(store):
    assert store.put("key", b"x", replicas=2, hosts=[0]) and store.holders(["key", "absent"]) == [[0], []]
    with pytest.raises(RuntimeError, match="one host"):
        store.put("other", b"x", hosts=[1])
    result = lowland("store", "drain")
    assert result.returncode == 1 and "in no cluster" in result.stderr and "key" in store


def test_replicas_are_rebuilt_as_hosts_go_and_come(cluster, eventually):
    (first,), values = cluster.start(1), blocks(3000)
    put(first, values, replicas=2)
    *_, last = cluster.start(2)
    eventually(lambda: all(len(ranks) >= 2 for ranks in last.holders(list(values))))
    assert cluster.hosts[0].end(signal.SIGTERM) == 0 and holds(last, values)
    eventually(lambda: last.holders(list(values)) == [[1, 2]] * len(values))


def test_puts_get_their_replicas_while_hosts_are_joining(cluster):
    (first,), count = cluster.start(1), 0
    joining = [cluster.add(wait=False) for _ in range(4)]
    while not all("serving" in host.output() for host in joining) or count < 200:
        assert first.put(f"key{count}", b"value", replicas=3) and first.get(f"key{count // 2}") == b"value"
        count += 1


def test_a_full_host_borrows_free_memory_and_no_more(cluster):
    (small,), (large,) = cluster.start(1, "--memory=1MiB"), cluster.start(1, "--memory=4MiB")
    own, values = blocks(8, 64 * KIB, "own"), blocks(56, 64 * KIB)
    put(large, own)
    put(small, values)
    assert all(small.exists(list(values))) and cluster.figures("lent_total") == [40, 0] and holds(large, values)
    put(small, blocks(100, 64 * KIB, "more"))
    assert large.holders(list(own)) == [[1]] * 8 and large.status()["evictions"] == 0


def test_eviction_leaves_no_trace_in_the_directory(cluster, eventually):
    stores = cluster.start(2, "--memory=256KiB")
    for turn in range(20):
        put(stores[turn % 2], blocks(50, 2 * KIB, f"turn{turn}-"))
    eventually(lambda: sum(cluster.figures("directory_keys")) == sum(cluster.figures("keys")) <= 256)


def test_hosts_join_and_drain_under_load_without_a_miss(cluster, tmp_path):
    (first,) = cluster.start(1, "--disk", tmp_path / "disk", "--disk-size=8MiB")
    (reader,) = cluster.start(1)
    values, twice, written = blocks(2000), blocks(200, prefix="twice"), {}
    put(first, values)
    put(first, twice, replicas=2)
    assert not any(connect(cluster.hosts[0].socket).spill(list(values)[:100]))
    stop = threading.Event()

    def load():
        draw = random.Random(1)
        while not stop.wait(0.002):
            assert holds(reader, {key: values[key] for key in draw.sample(sorted(values), 50)})
            written.update(fresh := blocks(2, 100, f"fresh{len(written)}-"))
            put(reader, fresh, replicas=2)

    with ThreadPoolExecutor(1) as threads:
        loading = threads.submit(load)
        try:
            (third,) = cluster.start(1)
            drained = lowland("store", "drain", "--socket", cluster.hosts[0].socket)
        finally:
            stop.set()
        loading.result()
    assert drained.returncode == 0 == cluster.hosts[0].process.wait(), drained.stderr
    assert written and holds(third, values | twice | written) and third.holders(list(twice)) == [[1, 2]] * 200


def test_the_last_host_cannot_drain_and_says_so(cluster):
    put(*cluster.start(1), blocks(3))
    result = lowland("store", "drain", "--socket", cluster.hosts[0].socket)
    assert result.returncode == 1 and "no other host took 3" in result.stderr


def test_ctrl_c_ends_the_wait_for_a_drain(cluster, eventually):
    first, _ = cluster.start(2, "--host-timeout=20")
    put(first, blocks(20))
    cluster.hosts[1].process.send_signal(signal.SIGSTOP)
    command = [sys.executable, "-m", "lowland", "store", "drain", "--socket", cluster.hosts[0].socket]
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as draining:
        eventually(lambda: first.status()["cluster"]["draining"])
        draining.send_signal(signal.SIGINT)
        assert draining.wait(10) == -signal.SIGINT


def test_an_advertised_port_of_0_is_the_one_that_was_taken(cluster):
    first, second = cluster.start(2, "--advertise=localhost:0")
    assert first.put("key", b"value") and second.get("key") == b"value"


def test_status_and_metrics_show_every_host(cluster):
    first, second = cluster.start(2, "--metrics=127.0.0.1:0")
    put(second, blocks(5, 1024))
    text = lowland("store", "status", "--socket", cluster.hosts[0].socket).stdout
    assert "2 hosts, 5 keys, 5 KiB of 16 MiB used" in text and re.search(r"^1 +127.0.0.1:\d+ +serving +5 ", text, re.M)

    def page(path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return opener.open(first.status()["metrics_url"] + path).read().decode()

    lines = {"cluster_hosts 2", 'host_keys{rank="1"} 5', 'segment_allocated_bytes{segment="rank-1-dram"} 5120'}
    assert {f"memcache_{line}" for line in lines} <= set(page("/metrics").split("\n"))
    assert page("/get_all_segments") == "rank-0-dram\nrank-1-dram\n"
    assert json.loads(page("/api/v1/capacity/usage"))["cpu"]["total_bytes"] == 16 * MIB
    assert len(json.loads(page("/api/v1/capacity/segment_remaining"))["segments"]) == 2


def test_clusters_on_one_etcd_are_apart(cluster):
    cluster.start(1)[0].put("key", b"x")
    other = cluster.add(f"--cluster={cluster.name}0")
    with Store(other.socket) as store:
        store.clear()
        assert "key" not in store and len(other.status()["hosts"]) == 1 and "key" in cluster.stores[0]


def test_an_etcd_over_its_quota_is_named_at_once(testbed, monkeypatch, eventually):
    monkeypatch.setenv("ETCD_QUOTA_BACKEND_BYTES", str(MIB))
    bed = testbed()
    host = bed.add_host("--memory=1MiB", "--host-timeout=4")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(method, **body):
        with opener.open(f"{bed.urls[0]}/v3/{method}", json.dumps(body).encode()) as reply:
            return json.load(reply)

    with Store(host.socket) as store:
        with pytest.raises(RuntimeError, match="may not have been removed: etcd at .* is over its space quota"):
            eventually(lambda: any(store.remove_many([f"key{number}" for number in range(16384)])))
        result = lowland("store", "drain", "--socket", host.socket)
        assert result.returncode == 1 and "space quota" in result.stderr
        assert store.put("key", b"value") and "space quota" in host.status()["trouble"] and "quota" in host.output()
        with pytest.raises(RuntimeError, match="cannot join .* space quota"):
            bed.add_host("--memory=1MiB", "--join-timeout=1")

        ask("kv/compaction", revision=ask("kv/range", key="AA==")["header"]["revision"], physical=True)
        ask("maintenance/defragment")
        for alarm in ask("maintenance/alarm")["alarms"]:
            ask("maintenance/alarm", action="DEACTIVATE", **alarm)
        eventually(lambda: not host.status()["trouble"])
        assert store.remove("key")
