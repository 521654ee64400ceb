"""What a cluster keeps in etcd and on disk, and what a host does with values that it cannot vouch for."""

import base64
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from lowland.store import Store
from lowland.store.daemon import PROGRAM

SAMPLES = {version: Path(__file__).parent / f"cluster-v{version}" for version in (1, 2)}
SAMPLE = SAMPLES[1]  # also has the records that are the same in both
KEY, TWIN = "model-tp0-" + "7".zfill(17), "model-tp2-" + "7".zfill(19)  # of one fingerprint in version 1


def set_version(cluster, version):
    """The samples have one identity, so this founds a cluster or moves it."""
    cluster.etcd("kv/put", "identity", (SAMPLES[version] / "identity").read_bytes())


def versions(cluster):
    return [host.status()["version"] for host in cluster.hosts]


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


def wipe(cluster):
    cluster.etcd("kv/deleterange", "", range_end=base64.b64encode(f"/lowland/{cluster.name}0".encode()).decode())


def compact(cluster):
    cluster.etcd("kv/compaction", revision=cluster.etcd("kv/range", "identity")["header"]["revision"])


@pytest.mark.parametrize("version", SAMPLES)
def test_each_version_opens(cluster, tmp_path, version):
    """The sample's host left with the keys "kept", "removed" and "twice", before the second was removed."""
    cluster.name = "sample"
    wipe(cluster)
    for name in ("identity", "removals"):
        cluster.etcd("kv/put", name, (SAMPLES[version] / name).read_bytes())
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


@pytest.mark.parametrize("version", SAMPLES)
def test_what_is_written_is_of_the_clusters_version(cluster, tmp_path, version):
    if version != max(SAMPLES):
        set_version(cluster, version)
    (store,) = cluster.start(1, *with_disk(tmp_path / "disk"))
    store.remove("removed")

    def shape(data):
        return re.sub(rb"(?<!version )\b\d+|(?<=\ncluster )\S+", b"", data)

    assert cluster.record("removals") == (SAMPLES[version] / "removals").read_bytes()
    assert shape(cluster.record("identity")) == shape((SAMPLES[version] / "identity").read_bytes())
    assert shape(cluster.record("members/0")) == shape((SAMPLE / "member").read_bytes())
    assert shape((tmp_path / "disk/lowland-bookmark").read_bytes()) == shape(
        (SAMPLE / "disk/lowland-bookmark").read_bytes()
    )


def test_a_later_version_in_etcd_is_refused(cluster):
    cluster.etcd("kv/put", "identity", b"lowland cluster version 3\nidentity 5\n")
    with pytest.raises(RuntimeError, match="of version 3, and this lowland reads up to version 2"):
        cluster.add()


@pytest.mark.parametrize("version", [1, 3])
def test_a_removal_of_another_version_removes_everything(cluster, eventually, version):
    (store,) = cluster.start(1)
    store.put("key", b"value")
    cluster.etcd("kv/put", "removals", b"lowland removal version %d\n" % version + bytes(16))
    eventually(lambda: "key" not in store)
    assert cluster.figures("discards_total") == [1]


def test_in_version_1_keys_with_one_fingerprint_never_give_each_others_bytes(cluster):
    set_version(cluster, 1)
    first, second = cluster.start(2)
    assert first.put(KEY, b"value") and not second.put(TWIN, b"other")
    assert first.get_many([KEY, TWIN]) == second.get_many([KEY, TWIN]) == [b"value", None]


def check_twins_are_apart(first, second):
    """KEY has been put."""
    assert TWIN not in second and second.put(TWIN, b"other")
    assert first.get_many([KEY, TWIN]) == second.get_many([KEY, TWIN]) == [b"value", b"other"]
    assert first.remove(TWIN)
    assert first.get_many([KEY, TWIN]) == second.get_many([KEY, TWIN]) == [b"value", None]


def test_a_new_cluster_tells_those_keys_apart(cluster):
    first, second = cluster.start(2)
    first.put(KEY, b"value")
    check_twins_are_apart(first, second)
    assert versions(cluster) == [2, 2]


def test_a_stopped_cluster_moves_to_version_2_with_its_disks(cluster, tmp_path):
    """But for host 2, which has missed a removal of version 1."""
    set_version(cluster, 1)
    first, second, absent = (cluster.start(1, *with_disk(tmp_path / name))[0] for name in "012")
    first.put(KEY, b"value")
    absent.put("removed", b"old")
    cluster.hosts[2].end(signal.SIGTERM)
    first.remove("removed")
    for host in cluster.hosts[:2]:
        host.end(signal.SIGTERM)
    set_version(cluster, 2)
    for host in cluster.hosts:
        host.start()
    cluster.settle()
    assert "removed" not in absent and cluster.figures("discards_total") == [0, 0, 1]
    check_twins_are_apart(first, second)


def test_hosts_join_again_if_the_version_changes_under_them(cluster, eventually):
    set_version(cluster, 1)
    first, second = cluster.start(2)
    first.put(KEY, b"value")
    set_version(cluster, 2)
    eventually(lambda: versions(cluster) == [2, 2])
    cluster.settle()
    moved, *members = (cluster.etcd("kv/range", key)["kvs"][0] for key in ("identity", "members/0", "members/1"))
    assert all(int(member["create_revision"]) > int(moved["mod_revision"]) for member in members)
    check_twins_are_apart(first, second)


def test_a_running_host_founds_a_wiped_cluster_in_the_version_that_it_had(cluster, eventually):
    set_version(cluster, 1)
    (store,) = cluster.start(1)
    store.put("key", b"value")
    wipe(cluster)
    eventually(lambda: cluster.figures("discards_total") == [1])
    assert cluster.record("identity").startswith(b"lowland cluster version 1\n") and "key" not in store


def test_a_stopped_host_founds_it_in_the_latest(cluster, tmp_path):
    set_version(cluster, 1)
    leave_with_values(cluster, tmp_path / "disk")
    cluster.hosts[0].end(signal.SIGTERM)
    wipe(cluster)
    cluster.hosts[1].start()
    cluster.hosts[0].start()
    cluster.settle()
    assert versions(cluster) == [2, 2] and cluster.stores[1].get_many("a b c".split()) == [None] * 3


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


@pytest.mark.parametrize("bookmarked", [True, False])
def test_a_clusters_folder_is_not_opened_alone(serve, tmp_path, bookmarked):
    folder = shutil.copytree(SAMPLE / "disk", tmp_path / "disk")
    if not bookmarked:
        (folder / "lowland-bookmark").unlink()
    command = [PROGRAM, f"--socket={tmp_path}/socket", f"--disk={folder}", "--disk-size=4KiB"]  # too small for them
    result = subprocess.run(command, capture_output=True, text=True, timeout=30)
    assert result.returncode == 1 and "holds a cluster's values" in result.stderr
    daemon = serve("1MiB", *with_disk(folder), "--stale-disk")
    with Store() as store:
        assert store.get_many(["kept", "twice"]) == [b"one copy", b"two copies"] and "removed" in store
        store.clear()
        daemon.end()
        daemon = serve("1MiB", *with_disk(folder), socket=daemon.socket)  # empty, it is any host's
        store.put("own", b"x")
        daemon.restart(signal.SIGTERM)
        assert store.get("own") == b"x"


def test_nor_is_one_whose_values_were_put_before_it_joined(cluster, serve, tmp_path):
    daemon = serve("1MiB", *with_disk(tmp_path / "disk"))
    with Store() as store:
        store.put("key", b"x")
    daemon.end(signal.SIGTERM)
    cluster.add(*with_disk(tmp_path / "disk")).end(signal.SIGTERM)
    result = subprocess.run([PROGRAM, *map(str, daemon.options)], capture_output=True, text=True, timeout=30)
    assert result.returncode == 1 and "holds a cluster's values" in result.stderr
