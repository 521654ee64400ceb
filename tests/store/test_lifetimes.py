"""How long values last: MemCache's end with the pool's donors, unless the daemon was started to keep them."""

import contextlib
import os
import random
import signal
import subprocess
import sys

import pytest
from memcache_hybrid import DistributedObjectStore, ReplicateConfig

from lowland._core.store import DONOR, GUEST, USER, start_of
from lowland.store import Store
from lowland.store.daemon import connect

SEED = int(os.environ.get("LOWLAND_TEST_SEED", "1"))
ENDINGS = {"close": lambda store: store.close(), "exit": lambda _: None, "kill": lambda _: signal.raise_signal(9)}


def job(value, expected, ending="exit"):
    store = DistributedObjectStore()
    assert store.init(0) == store.put("block", value) == 0 and store.get("block") == expected
    ENDINGS[ending](store)


def put(client, key, *placement):
    value = memoryview(key.encode())
    return client.put([key], [start_of(value)], [len(value)], 0, *placement)[0]


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_job_starts_empty_and_leaves_the_values_of_a_store_alone(fork, ending):
    with Store() as store:
        store.put("kept", b"value")
        for value in (b"model A", b"model B", b"model C"):
            assert fork(job, value, value, ending).wait() == (-9 if ending == "kill" else 0)
    with Store() as store:
        assert store.get_many(["kept", "block"]) == [b"value", None] and store.status()["used_bytes"] == 64


def test_a_scheduler_that_donates_nothing_does_not_keep_its_workers_values(memcache, fork, eventually):
    assert memcache.init(0, init_bm=False) == 0

    def worker(value):
        memcache.close()
        job(value, value)

    assert [fork(worker, value).wait() for value in (b"model A", b"model B")] == [0, 0]
    eventually(lambda: memcache.is_exist("block") == 0)


def test_lasting_values_outlive_the_donors(fork):
    def keep():
        store = DistributedObjectStore()
        assert store.init(0, lasting=True) == store.put("block", b"kept") == 0

    assert fork(keep).wait() == 0
    assert [fork(job, b"other", b"kept").wait() for _ in range(2)] == [0, 0]


def test_a_daemon_that_was_started_on_purpose_keeps_them(serve, fork):
    serve()
    assert [fork(job, value, b"first").wait() for value in (b"first", b"second")] == [0, 0]


def test_the_meta_service_outlives_jobs_and_their_values_do_not(tmp_path, fork):
    (tmp_path / "meta").write_text("ock.mmc.meta_service.metrics_url = http://127.0.0.1:0")
    command = [sys.executable, "-m", "lowland", "store", "meta-service"]
    environment = os.environ | {"MMC_META_CONFIG_PATH": str(tmp_path / "meta")}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as service:
        try:
            assert b"serving a store" in service.stdout.readline()
            assert [fork(job, value, value).wait() for value in (b"model A", b"model B")] == [0, 0]
        finally:
            service.terminate()


def test_a_timeout_is_not_the_end_of_a_donor(serve):
    daemon = serve("1MiB", "--end-with-donors")
    with contextlib.closing(connect(role=DONOR, timeout=1)) as donor:
        put(donor, "key")
        daemon.process.send_signal(signal.SIGSTOP)
        os.waitpid(daemon.process.pid, os.WUNTRACED)
        with pytest.raises(TimeoutError):
            donor.exists(["key"])
        daemon.process.send_signal(signal.SIGCONT)
        assert donor.get_bytes(["key"])[1] == [b"key"]
        daemon.restart()  # it is a donor of the next daemon too
        put(donor, "key")
    with Store() as store:
        assert "key" not in store


def test_clients_that_come_and_go_at_random(serve):
    serve("1MiB", "--end-with-donors")
    draw, clients, lasting, donated = random.Random(SEED), [], set(), set()
    keys = [f"key{number}" for number in range(300)]
    for step, key in enumerate(keys):
        if len(clients) < draw.randrange(1, 4):
            role = draw.choice([USER, DONOR, GUEST])
            clients.append((role, connect(role=role)))
        role, client = draw.choice(clients)
        put(client, key)
        (lasting if role == USER else donated).add(key)
        if draw.random() < 0.3:
            client.close()
            clients.remove((role, client))
            left = {role for role, _ in clients}
            if role != USER and DONOR not in left and (role == DONOR or GUEST not in left):
                donated.clear()
        with Store() as store:
            found = {key for key, there in zip(keys, store.exists(keys), strict=True) if there}
        assert found == lasting | donated, f"LOWLAND_TEST_SEED={SEED}, step {step}"


def test_in_a_cluster_no_replica_outlives_the_donors(cluster, monkeypatch, memcache, eventually):
    """Host 2 is like the meta service's: it has no donor."""
    first, _, third = cluster.start(3, "--end-with-donors")
    other = connect(cluster.hosts[1].socket, role=DONOR)
    monkeypatch.setenv("LOWLAND_STORE", cluster.hosts[0].socket)
    assert memcache.init(0) == memcache.put("job", b"x", ReplicateConfig(3)) == 0
    assert memcache.put("placed", b"y", ReplicateConfig(1, [2])) == 0 and first.put("own", b"z", replicas=3)
    assert third.holders(["job", "placed", "own"]) == [[0, 1], [1], [0, 1, 2]]
    memcache.close()
    eventually(lambda: third.holders(["job"]) == [[1]])
    other.close()
    eventually(lambda: third.holders(["job", "placed", "own"]) == [[], [], [0, 1, 2]])
