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
KEY, TWIN = "model-tp0-" + "7".zfill(17), "model-tp2-" + "7".zfill(19)


def set_version(cluster, version):
    cluster.etcd("kv/put", "identity", (SAMPLES[version] / "identity").read_bytes())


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


def test_what_is_written_is_like_the_latest_samples(cluster, tmp_path):
    (store,) = cluster.start(1, *with_disk(tmp_path / "disk"))
    store.remove("removed")

    def shape(data):
        return re.sub(rb"(?<!version )\b\d+|(?<=\ncluster )\S+", b"", data)

    assert cluster.record("removals") == (SAMPLES[2] / "removals").read_bytes()
    assert shape(cluster.record("identity")) == shape((SAMPLES[2] / "identity").read_bytes())
    assert shape(cluster.record("members/0")) == shape((SAMPLE / "member").read_bytes())
    assert shape((tmp_path / "disk/lowland-bookmark").read_bytes()) == shape(
        (SAMPLE / "disk/lowland-bookmark").read_bytes()
    )


def test_a_later_version_in_etcd_is_refused(cluster):
    cluster.etcd("kv/put", "identity", b"lowland cluster version 3\nidentity 5\n")
    with pytest.raises(RuntimeError, match="of version 3, and this lowland reads up to version 2"):
        cluster.add()


def test_a_removal_of_a_later_version_removes_everything(cluster, eventually):
    (store,) = cluster.start(1)
    store.put("key", b"value")
    cluster.etcd("kv/put", "removals", b"lowland removal version 3\n" + bytes(16))
    eventually(lambda: "key" not in store)
    assert cluster.figures("discards_total") == [1]


def test_a_cluster_of_version_1_moves_on_with_the_values_of_a_host_that_missed_removals(cluster, tmp_path):
    """The sample's host left with a key of each of these lengths, and then missed three removals."""
    keys = {length: f"{length:03}".ljust(length, "k")[:length] for length in (1, 7, 8, 15, 16, 17, 32, 33, 64, 256)}
    removed = {1, 8, 17, 33, 256}
    cluster.name = "sample"
    wipe(cluster)
    set_version(cluster, 1)
    compact(cluster)  # what other tests have written under this name
    for record in sorted(SAMPLE.glob("absent/removal-*")):
        cluster.etcd("kv/put", "removals", record.read_bytes())
    (other,) = cluster.start(1)
    assert cluster.record("identity") == (SAMPLES[2] / "identity").read_bytes()
    (returned,) = cluster.start(1, *with_disk(shutil.copytree(SAMPLE / "absent/disk", tmp_path / "disk")))
    wanted = [None if length in removed else key.encode()[:8] for length, key in keys.items()]
    assert returned.get_many(list(keys.values())) == other.get_many(list(keys.values())) == wanted
    assert cluster.figures("discards_total") == [0, 0]


def test_a_clear_of_version_1_is_a_clear(cluster, tmp_path):
    cluster.name = "sample"
    wipe(cluster)
    set_version(cluster, 1)
    cluster.etcd("kv/put", "removals", b"lowland removal version 1\n")
    (store,) = cluster.start(1, *with_disk(shutil.copytree(SAMPLE / "disk", tmp_path / "disk")))
    assert store.status()["keys"] == 0


def test_a_cluster_of_version_1_stays_so_while_it_has_a_member(cluster):
    set_version(cluster, 1)
    cluster.etcd("kv/put", "members/5", (SAMPLE / "member").read_bytes().replace(b":7000", b":0"))
    with pytest.raises(RuntimeError, match="moves to version 2 only once all its hosts have stopped"):
        cluster.add("--join-timeout=0.5")
    assert cluster.record("identity") == (SAMPLE / "identity").read_bytes()


def test_keys_that_shared_a_fingerprint_in_version_1_are_apart(cluster):
    set_version(cluster, 1)
    first, second = cluster.start(2)
    assert first.put(KEY, b"value") and TWIN not in second and second.put(TWIN, b"other")
    assert first.get_many([KEY, TWIN]) == second.get_many([KEY, TWIN]) == [b"value", b"other"]
    assert first.remove(TWIN)
    assert first.get_many([KEY, TWIN]) == second.get_many([KEY, TWIN]) == [b"value", None]


def test_a_running_host_founds_a_wiped_cluster_again(cluster, eventually):
    (store,) = cluster.start(1)
    store.put("key", b"value")
    wipe(cluster)
    eventually(lambda: cluster.figures("discards_total") == [1])
    assert cluster.record("identity").startswith(b"lowland cluster version 2\n") and "key" not in store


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
