"""Three hosts in network namespaces, each with a member of etcd, under verified load while things fail.

LOWLAND_TEST_SEED chooses the load, the order of the faults and their victims. An even seed uses TLS.
LOWLAND_CLUSTER_ROUNDS repeats the faults, under a heavier load.
"""

import collections
import contextlib
import json
import math
import os
import random
import signal
import ssl
import struct
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from lowland.store import Store
from lowland.store.daemon import connect
from tools.store.testbed import wait_until

SEED = int(os.environ.get("LOWLAND_TEST_SEED", "1"))
ROUNDS = int(os.environ.get("LOWLAND_CLUSTER_ROUNDS", "1"))
TIMEOUT = 1.5
AWAY = (ConnectionError, TimeoutError)


def value_of(key, serial):
    draw = random.Random(f"{key}/{serial}")
    return struct.pack("<Q", serial) + draw.randbytes(draw.choice((0, 500, 5000, 50_000, 300_000)))


class Load:
    """Puts, gets and removes a few keys through every host, and checks each get against what has returned."""

    def __init__(self, hosts):
        self.serials, self.stop = iter(range(1, 2**63)), threading.Event()
        self.put_ends = {}  # by key and serial
        self.removes = collections.defaultdict(list)  # by key: each that returned, as its start and end
        self.counts, self.longest, self.longest_stall = collections.Counter(), 0, 0
        self.threads = ThreadPoolExecutor(2 * len(hosts) + 1)
        self.runs = [self.threads.submit(self.run, host, number) for number, host in enumerate(2 * hosts)]
        self.runs.append(self.threads.submit(self.watch_for_stalls))

    def watch_for_stalls(self):
        """How late a thread that waits can wake on this machine, beside this load and any other."""
        pause, last = 0.005, time.monotonic()
        while not self.stop.wait(pause):
            before, last = last, time.monotonic()
            self.longest_stall = max(self.longest_stall, last - before - pause)

    @contextlib.contextmanager
    def timed(self):
        start = time.monotonic()
        try:
            yield start
        finally:
            self.longest = max(self.longest, time.monotonic() - start)

    def put(self, store, keys, draw):
        serial = next(self.serials)
        values = [value_of(key, serial) for key in keys]
        self.put_ends.update({(key, serial): math.inf for key in keys})  # one that fails may yet take effect
        with self.timed():
            stored = store.put_many(keys, values, replicas=draw.choice((1, 2, 3)))
        self.put_ends.update({(key, serial): time.monotonic() for key in keys})
        self.counts["puts"] += sum(stored)

    def get(self, store, keys, _):
        with self.timed() as start:
            values = store.get_many(keys)
        for key, value in zip(keys, values, strict=True):
            self.counts["misses" if value is None else "hits"] += 1
            if value is not None:
                (serial,) = struct.unpack_from("<Q", value)
                assert value == value_of(key, serial), f"wrong bytes for {key}"
                put_end = self.put_ends[key, serial]
                assert not any(put_end < began and ended < start for began, ended in self.removes[key]), (
                    f"{key} is back"
                )

    def remove(self, store, keys, _):
        with self.timed() as start:
            store.remove_many(keys)
        for key in keys:
            self.removes[key].append((start, time.monotonic()))
        self.counts["removes"] += 1

    def run(self, host, number):
        draw = random.Random(f"{SEED}/{number}")
        # One client of each host only reads, so that it is never stuck in a put just when a stale value could show.
        calls = [self.get] if number < 3 else [self.get, self.get, self.put, self.put, self.remove]
        with Store(host.socket, timeout=TIMEOUT) as store:
            while not self.stop.wait(0.03 if ROUNDS == 1 else 0.002):
                try:
                    draw.choice(calls)(store, [f"busy{key}" for key in draw.sample(range(40), 3)], draw)
                except (*AWAY, MemoryError):
                    self.counts["failures"] += 1

    def finish(self):
        self.stop.set()
        self.threads.shutdown()
        for run in self.runs:
            run.result()


class Run:
    def __init__(self, testbed, draw):
        self.testbed, self.hosts, self.draw = testbed, testbed.hosts, draw
        self.stores = [Store(host.socket, timeout=30) for host in self.hosts]
        self.kept = self.put("kept", 0, replicas=2) | self.put("kept-too", 1, replicas=2)

    def put(self, prefix, rank, **options):
        name = f"{prefix}{self.draw.random()}"
        values = {f"{name}-{number}": value_of(name, number) for number in range(24)}
        assert all(self.stores[rank].put_many(list(values), values.values(), **options))
        return values

    def serves(self, rank, values):
        found = self.stores[rank].get_many(list(values))
        assert all(value in (None, wanted) for value, wanted in zip(found, values.values(), strict=True))
        return None not in found

    def assert_gone(self, values, ranks=range(3)):
        for rank in ranks:
            assert self.stores[rank].get_many(list(values)) == [None] * len(values)

    def recover(self):
        self.testbed.settle()
        wait_until(lambda: min(map(len, self.stores[0].holders(list(self.kept)))) >= 2, "replicas are rebuilt")
        assert all(self.serves(rank, self.kept) for rank in range(3))

    def lose_host(self, victim, lose, bring_back, meanwhile=lambda doomed: None):
        """Gives the seconds until another host could read every key that has 2 replicas."""
        other = (victim + 1) % 3
        doomed = self.put("doomed", victim) | self.put("doomed", other, replicas=3)
        fresh = self.put("fresh", victim, replicas=2) | self.put("fresh", victim, hosts=[victim, (victim + 2) % 3])
        lose()
        start = time.monotonic()
        wait_until(lambda: self.serves(other, self.kept | fresh), "reads resume")
        seconds = time.monotonic() - start
        wait_until(lambda: self.removes(other, doomed), "a remove gets through")
        meanwhile(doomed)
        bring_back()
        self.assert_gone(doomed, [victim])  # at once, before it can have caught up
        self.recover()
        self.assert_gone(doomed)
        return seconds

    def removes(self, rank, values):
        with contextlib.suppress(*AWAY):
            return self.stores[rank].remove_many(list(values))

    def restart(self, host):
        host.start()
        host.await_serving()

    def kill(self, victim):
        host = self.hosts[victim]
        seconds = self.lose_host(victim, host.end, lambda: self.restart(host))
        assert seconds < 5
        return seconds

    def stop(self, victim):
        own, process = self.put("own", victim), self.hosts[victim].process
        seconds = self.lose_host(
            victim, lambda: process.send_signal(signal.SIGSTOP), lambda: process.send_signal(signal.SIGCONT)
        )
        assert self.serves((victim + 1) % 3, own)
        return seconds

    def partition(self, victim):
        own, network = self.put("own", victim), self.testbed.network

        def while_cut_off(doomed):
            with Store(self.hosts[victim].socket, timeout=TIMEOUT) as store:
                assert store.get_many(list(doomed)) == [None] * len(doomed)

        seconds = self.lose_host(
            victim, lambda: network.connect(victim, False), lambda: network.connect(victim, True), while_cut_off
        )
        assert self.serves((victim + 1) % 3, own)
        return seconds

    def restart_with_disk(self, victim):
        host, other = self.hosts[victim], (victim + 1) % 3
        spilled, doomed, in_memory = (self.put(name, victim) for name in ("spilled", "doomed", "memory"))
        assert not any(connect(host.socket).spill([*spilled, *doomed]))
        number = self.draw.choice((signal.SIGTERM, signal.SIGKILL))
        host.end(number)
        for key in list(doomed)[:3]:
            self.stores[other].remove(key)
        self.stores[other].remove_many(list(doomed))
        self.restart(host)
        self.assert_gone(doomed)
        self.recover()
        assert self.serves(other, spilled) and self.serves(other, in_memory) == (number == signal.SIGTERM)

    def leads_etcd(self, index):
        context = None
        if self.testbed.tls:
            context = ssl.create_default_context(cafile=f"{self.testbed.folder}/ca.pem")
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
            context.load_cert_chain(f"{self.testbed.folder}/host0.pem", f"{self.testbed.folder}/host0.key")
        handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
        with self.testbed.network.inside(index):
            url = f"{self.testbed.urls[index]}/v3/maintenance/status"
            status = json.load(urllib.request.build_opener(*handlers).open(url, b"{}", 30))
        return status.get("leader") == status["header"]["member_id"]

    def lose_etcd_leader(self, victim):
        doomed = self.put("doomed", victim)
        wait_until(lambda: any(map(self.leads_etcd, range(3))), "etcd has a leader")
        leader = self.testbed.etcd[max(range(3), key=self.leads_etcd)]
        leader.end()
        start = time.monotonic()
        wait_until(lambda: self.removes((victim + 1) % 3, doomed), "a remove gets through")
        seconds = time.monotonic() - start
        self.assert_gone(doomed)
        leader.start()
        self.recover()
        return seconds

    def lose_all_of_etcd(self, victim):
        own = self.put("own", victim)
        for member in self.testbed.etcd:
            member.end()
        wait_until(lambda: not any(host.status()["serving"] for host in self.hosts), "the hosts stop serving")
        with Store(self.hosts[victim].socket, timeout=TIMEOUT) as store:
            assert store.get_many(list(own)) == [None] * len(own)
            with pytest.raises(ConnectionError, match="cut off.*etcd"):
                store.put("key", b"value")
        for member in self.testbed.etcd:
            member.start()
        start = time.monotonic()
        wait_until(lambda: all(self.serves(rank, own) for rank in range(3)), "the hosts serve again")
        seconds = time.monotonic() - start
        self.recover()
        return seconds


def test_no_fault_gives_a_wrong_byte_or_outlasts_a_timeout(network, testbed):
    print(f"LOWLAND_TEST_SEED={SEED}")
    draw, bed = random.Random(SEED), testbed(network, etcd_members=3, tls=SEED % 2 == 0)
    for rank in range(3):
        disk = (f"--disk={bed.folder}/disk{rank}", "--disk-size=1GiB")
        bed.add_host(f"--rank={rank}", f"--memory={64 * ROUNDS}MiB", *disk, wait=False)
    bed.settle()
    run, load = Run(bed, draw), Load(bed.hosts)
    faults = [run.kill, run.stop, run.partition, run.restart_with_disk, run.lose_etcd_leader, run.lose_all_of_etcd]
    try:
        for fault in draw.sample(faults * ROUNDS, len(faults) * ROUNDS):
            victim = draw.randrange(3)
            print(f"{fault.__name__} {victim}:", end=" ", flush=True)
            seconds = fault(victim)
            print("done" if seconds is None else f"resumed after {seconds:.2f} s")
    finally:
        load.finish()
    print(
        f"{dict(load.counts)}; the longest call took {load.longest:.3f} s; the longest stall {load.longest_stall:.3f} s"
    )
    assert load.longest < TIMEOUT + 0.05 + 3 * load.longest_stall  # a call can be held up at its start, middle and end
    assert min(load.counts[name] for name in ("hits", "puts", "removes")) > 20
    busy = [f"busy{number}" for number in range(40)]
    wait_until(lambda: len({tuple(store.get_many(busy)) for store in run.stores}) == 1, "all readers agree")
    assert [host["discards_total"] for host in bed.hosts[0].status()["hosts"]] == [0] * 3


def test_two_hosts_that_reach_etcd_but_not_each_other(network, testbed):
    bed = testbed(network)
    stores = [
        Store(bed.add_host(f"--rank={rank}", "--memory=8MiB", "--host-timeout=2").socket, timeout=1)
        for rank in range(3)
    ]
    bed.settle()
    keys = [f"key{number}" for number in range(60)]
    stores[1].put_many(keys, [b"value"] * 60)
    network.route(0, 1, False)
    assert stores[0].get_many(keys) == [None] * 60 and stores[2].get_many(keys) == [b"value"] * 60
    with pytest.raises(TimeoutError, match="confirmed"):
        stores[0].remove(keys.pop())
    assert stores[2].remove(keys.pop())
    network.route(0, 1, True)
    wait_until(lambda: stores[0].get_many(keys) == [b"value"] * 58, "the two reach each other")


def test_the_answers_of_one_call_share_its_timeout(cluster):
    cluster.start(2, "--host-timeout=20")
    own, other = (host.process for host in cluster.hosts)
    keys = [f"key{number}" for number in range(50)]
    with Store(cluster.hosts[0].socket, timeout=2) as store:
        other.send_signal(signal.SIGSTOP)
        threading.Timer(1.2, own.send_signal, [signal.SIGSTOP]).start()  # after the first of a put's two answers
        start = time.monotonic()
        with pytest.raises(TimeoutError):
            store.put_many(keys, [b"value"] * 50)
        assert time.monotonic() - start < 2.7
        own.kill()


def test_a_reader_that_is_stopped_in_mid_transfer_gets_no_other_values_bytes(cluster):
    """The kernel sends from the pool's own pages, which the holder reuses once it gives the reader up."""
    (holder,), (reader,) = cluster.start(1, "--memory=1MiB"), cluster.start(1, "--memory=1MiB", "--host-timeout=20")
    sender, receiver = (host.process for host in cluster.hosts)
    for number in range(100):  # one whose lookup needs only the reader
        before = cluster.figures("directory_keys")[1]
        holder.put(key := f"key{number}", b"a" * 60_000)
        if cluster.figures("directory_keys")[1] > before:
            break
    assert reader.put("filler", bytes(900_000)) and reader.get(key) == b"a" * 60_000
    with ThreadPoolExecutor(1) as threads:
        requests = cluster.figures("peer_requests_total")[1]
        sender.send_signal(signal.SIGSTOP)
        getting = threads.submit(reader.get_many, [key])
        wait_until(lambda: cluster.figures("peer_requests_total", 1)[1] == requests + 2, "the reader has asked")
        receiver.send_signal(signal.SIGSTOP)
        sender.send_signal(signal.SIGCONT)
        wait_until(lambda: holder.status()["held_bytes"], "the holder has sent the value")
        wait_until(lambda: not holder.status()["held_bytes"], "the holder gives the reader up")
        with Store(cluster.hosts[0].socket, timeout=1) as hasty, contextlib.suppress(TimeoutError):
            hasty.put("other", b"b" * (1 << 20))
        receiver.send_signal(signal.SIGCONT)
        assert getting.result() == [None]
