"""What a cluster keeps in etcd and on disk, and what a host does with values that it cannot vouch for."""

import os
import re
import shutil
import signal
from pathlib import Path

import pytest

from lowland.store import Store

SAMPLE = Path(__file__).parent / "cluster-v1"


def with_disk(folder):
    return "--disk", folder, "--disk-size=1MiB"


def leave_with_values(cluster, folder):
    """Host 1 stops, with the keys a, b and c on its disk. Gives a client of host 0."""
    (stays,), (leaves,) = cluster.start(1), cluster.start(1, *with_disk(folder))
    leaves.put_many("a b c".split(), [b"1", b"2", b"3"])
    cluster.hosts[1].end(signal.SIGTERM)
    return stays


def come_back(cluster):
    cluster.hosts[1].start()
    cluster.settle()
    return [store.get_many("a b c".split()) for store in cluster.stores]


def compact(cluster):
    cluster.etcd("kv/compaction", revision=cluster.etcd("kv/range", "identity")["header"]["revision"])


def test_version_1_opens(cluster, tmp_path):
    """The sample's host left with the keys "kept", "removed" and "twice", before the second was removed."""
    cluster.name = "sample"
    for name in ("identity", "removals"):
        cluster.etcd("kv/put", name, (SAMPLE / name).read_bytes())
    shutil.copytree(SAMPLE / "disk", tmp_path / "disk")
    (first,) = cluster.start(1, *with_disk(tmp_path / "disk"))
    assert first.get_many(["kept", "removed", "twice"]) == [b"one copy", None, b"two copies"]
    cluster.etcd("kv/put", "members/5", (SAMPLE / "member").read_bytes().replace(b":7000", b":0"))
    second = Store(cluster.add().socket)
    sample = next(host for host in cluster.hosts[1].status()["hosts"] if host["rank"] == 5)
    assert (sample["address"], sample["draining"]) == ("127.0.0.1:0", True)
    cluster.etcd("kv/deleterange", "members/5")
    cluster.settle()
    assert second.get("kept") == b"one copy"


def test_what_is_written_is_version_1(cluster, tmp_path):
    (store,) = cluster.start(1, *with_disk(tmp_path / "disk"))
    store.remove("removed")

    def shape(data):
        return re.sub(rb"(?<!version )\b\d+|(?<=\ncluster )\S+", b"", data)

    assert cluster.record("removals") == (SAMPLE / "removals").read_bytes()
    assert shape(cluster.record("identity")) == shape((SAMPLE / "identity").read_bytes())
    assert shape(cluster.record("members/0")) == shape((SAMPLE / "member").read_bytes())
    assert shape((tmp_path / "disk/lowland-bookmark").read_bytes()) == shape(
        (SAMPLE / "disk/lowland-bookmark").read_bytes()
    )


def test_a_later_version_in_etcd_is_refused(cluster):
    cluster.etcd("kv/put", "identity", b"lowland cluster version 2\nidentity 5\n")
    with pytest.raises(RuntimeError, match="of version 2, and this lowland reads version 1"):
        cluster.add()


def test_a_removal_that_cannot_be_read_removes_everything(cluster, eventually):
    (store,) = cluster.start(1)
    store.put("key", b"value")
    cluster.etcd("kv/put", "removals", b"lowland removal version 2\n" + bytes(16))
    eventually(lambda: "key" not in store)


def test_a_returning_host_applies_what_it_missed_and_nothing_older(cluster, tmp_path):
    (stays,), (leaves,) = cluster.start(1), cluster.start(1, *with_disk(tmp_path / "disk"))
    stays.remove("c")
    leaves.put_many("a b c".split(), [b"1", b"2", b"3"])
    cluster.hosts[1].end(signal.SIGTERM)
    compact(cluster)  # of nothing that it needs
    for key in ("a", "x", "b", "y"):
        stays.remove(key)
    stays.put("b", b"new")
    assert come_back(cluster) == [[None, b"new", b"3"]] * 2


def test_a_returning_hosts_value_yields_to_one_put_meanwhile(cluster, tmp_path, eventually):
    (stays,), (leaves,) = cluster.start(1), cluster.start(1, *with_disk(tmp_path / "disk"))
    keys = [f"key{number}" for number in range(50)]
    leaves.put_many(keys, [b"old"] * 50)
    cluster.hosts[1].end(signal.SIGTERM)
    assert all(stays.put_many(keys, [b"new"] * 50))
    come_back(cluster)
    eventually(lambda: stays.get_many(keys) == leaves.get_many(keys) == [b"new"] * 50)


def test_a_missed_clear(cluster, tmp_path):
    leave_with_values(cluster, tmp_path / "disk").clear()
    assert come_back(cluster) == [[None] * 3] * 2


@pytest.mark.parametrize("loss", ["compacted", "compacted past the last", "wiped", "damaged", "deleted"])
def test_a_host_that_cannot_know_what_it_missed_drops_its_values(cluster, tmp_path, loss):
    stays, bookmark = leave_with_values(cluster, tmp_path / "disk"), tmp_path / "disk/lowland-bookmark"
    stays.remove("a")
    stays.remove("x")
    if loss == "compacted past the last":
        cluster.etcd("kv/put", "../elsewhere", b"")
    if loss.startswith("compacted"):
        compact(cluster)
    elif loss == "wiped":
        cluster.hosts[0].end(signal.SIGTERM)
        for key in ("identity", "removals"):
            cluster.etcd("kv/deleterange", key)
        cluster.hosts[0].start()
    elif loss == "damaged":
        bookmark.write_text(bookmark.read_text().replace("removals 0", "removals 2"))
    else:
        bookmark.unlink()
    assert come_back(cluster) == [[None] * 3] * 2 and cluster.figures("discards_total") == [0, 1]
    assert not os.listdir(tmp_path / "disk/lowland-values")


def test_a_folder_of_another_cluster_is_refused_and_kept(cluster, tmp_path):
    leave_with_values(cluster, tmp_path / "disk")
    with pytest.raises(RuntimeError, match=f"holds values of the cluster '{cluster.name}'"):
        cluster.add(*with_disk(tmp_path / "disk"), "--cluster=other")
    assert come_back(cluster) == [[b"1", b"2", b"3"]] * 2


def test_one_host_folders_join_with_their_values(cluster, serve, tmp_path, eventually):
    for name in "01":
        daemon = serve("1MiB", *with_disk(tmp_path / name))
        with Store() as store:
            store.put("both", name.encode())
            store.put(name, b"own")
        daemon.end(signal.SIGTERM)
    stores = [*cluster.start(1, *with_disk(tmp_path / "0")), *cluster.start(1, *with_disk(tmp_path / "1"))]
    assert [store.get_many(["0", "1"]) for store in stores] == [[b"own"] * 2] * 2
    eventually(lambda: stores[0].get("both") == stores[1].get("both"))
