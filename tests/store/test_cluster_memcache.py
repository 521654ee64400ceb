"""MemCache's programs and files in a cluster."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from memcache_hybrid import G2H, H2G, LocalConfig, ReplicateConfig

from lowland.store import Store
from lowland.store.memcache.cluster import serve_options
from tools.store.testbed import Process, make_certificate

EXAMPLES = Path(__file__).parents[2] / "examples"
LOWLAND = [sys.executable, "-m", "lowland"]


def write_config(path, **settings):
    path.write_text("".join(f"ock.mmc.{key.replace('__', '.')} = {value}\n" for key, value in settings.items()))
    return str(path)


def tls_settings(files, prefix=""):
    return {f"{prefix}tls__enable": "true"} | {f"{prefix}tls__{kind}__path": path for kind, path in files.items()}


def test_ranks_replicas_and_addresses(cluster, memcache, monkeypatch):
    first, *_ = cluster.start(3)
    monkeypatch.setenv("LOWLAND_STORE", cluster.hosts[1].socket)
    assert memcache.init(0) == 0 and memcache.get_local_service_id() == 1
    assert memcache.put("a", b"x", ReplicateConfig(2, [0, 2])) == 0 == memcache.put("b", b"y", ReplicateConfig(3))
    assert [sorted(info.loc_list()) for info in memcache.batch_get_key_info(["a", "b", "c"])] == [[0, 2], [0, 1, 2], []]
    assert memcache.put("c", b"z", ReplicateConfig(1, [7])) == -1 and memcache.is_exist("c") == 0
    assert memcache.put_batch(["c"], [b"z"], ReplicateConfig(1, [7])) == 0  # here it is only a preference

    # vllm-ascend's two flows, by address.
    source, target = np.arange(5000, dtype=np.uint8), np.zeros(100, np.uint8)
    first.put("remote", source)
    (address,) = memcache.get_key_info("remote").gva_list()
    assert memcache.batch_add_lease(["remote"]) == [0] and first.remove("remote")
    assert memcache.batch_copy([address + 300], [target.ctypes.data], [100], G2H) == 0
    assert (target == source[300:400]).all() and memcache.batch_remove_lease(["remote"]) == 0
    addresses = memcache.batch_alloc(["new"], [5000])
    assert memcache.batch_copy(addresses, [source.ctypes.data], [5000], H2G) == 0
    assert memcache.batch_write_finish(["new"], [0]) == [0] and first.get("new") == source.tobytes()
    assert first.holders(["new"]) == [[1]] and memcache.remove_all() == 0 and "a" not in first


def test_the_benchmarks_workers_write_on_one_host_and_read_on_another(cluster):
    cluster.start(2, "--memory=40MiB")
    program = f"""
import os, sys, threading
sys.path.insert(0, {str(EXAMPLES / "memcache")!r})
from mutil_process import DistributedObjectStore, read_worker, write_worker
for worker, socket in zip((write_worker, read_worker), sys.argv[1:]):
    os.environ["LOWLAND_STORE"] = socket
    worker(0, 2, 0, 2, 1, 2, "memcache", "npu", 1, threading.Barrier(1))
    DistributedObjectStore().close()
"""
    sockets = [host.socket for host in cluster.hosts]
    result = subprocess.run([*LOWLAND, "run", "-c", program, *sockets], capture_output=True, text=True)
    assert "every byte verified" in result.stdout and cluster.figures("keys") == [4, 0], result.stderr


def test_how_the_keys_map(tmp_path):
    def options(**settings):
        return serve_options(LocalConfig.from_file(write_config(tmp_path / "file", **settings)))

    assert options() == ["--etcd=http://127.0.0.1:5000", "--listen=127.0.0.1:7000"]
    files = {"ca": "/a", "cert": "/c", "key": "/k"}
    named = {"meta_service_url": "etcd://a:1,b:2/prod", "local_service__hcom_url": "tcp://node:7001"}
    peers = tls_settings(files | {"ca__crl": "/r", "key__pass": "/p"}, "local_service__hcom__")
    assert " ".join(options(**named, **tls_settings(files), **peers)) == (
        "--etcd=https://a:1,https://b:2 --listen=node:7001 --etcd-ca=/a --etcd-cert=/c --etcd-key=/k --tls-ca=/a "
        "--tls-cert=/c --tls-key=/k --tls-crl=/r --tls-password=/p --tls-any-name --cluster=prod"
    )
    for settings, message in [
        (named, "LOWLAND_STORE_INSECURE=1"),
        ({"tls__enable": 1}, "tls_ca_path is not set"),
        (tls_settings(files | {"key__pass": "/p", "decrypter": "/d"}), "decrypter_path is not supported"),
    ]:
        with pytest.raises(ValueError, match=message):
            options(**settings)


@pytest.mark.parametrize(
    ("text", "message"), [("True", None), ("0", "tls_enable is false"), ("on", "'on' is not true")]
)
def test_the_switch_for_plain_traffic(monkeypatch, text, message):
    monkeypatch.setenv("LOWLAND_STORE_INSECURE", text)
    config = LocalConfig()
    config.meta_service_url, config.hcom_url = "etcd://a:1", "tcp://node:7001"
    with pytest.raises(ValueError, match=message) if message else contextlib.nullcontext():
        assert "--insecure" in serve_options(config)


def test_a_deployment_moves_over_with_its_files(network, shared_etcd, tmp_path, eventually):
    """The meta service is on host 0. Host 1's daemon is started by its first client, and host 2's by hand."""
    settings = {"meta_service_url": f"tcp://{network.address(0)}:5000"}
    settings |= tls_settings(make_certificate(tmp_path, "shared", [network.address(0)]))
    meta = write_config(tmp_path / "meta", **settings)
    local = write_config(tmp_path / "local", **settings, local_service__dram__size="8MB")
    folders = [tmp_path / f"host{number}" for number in range(3)]
    sockets = [folder / f"lowland-store-{os.geteuid()}/socket" for folder in folders]

    def on(host, variable, *arguments):
        folders[host].mkdir()
        variables = [f"TMPDIR={folders[host]}", f"XDG_STATE_HOME={folders[host]}", variable]
        return network.command(host, ["env", *variables, *LOWLAND, *arguments])

    servers = [
        Process(on(0, f"MMC_META_CONFIG_PATH={meta}", "store", "meta-service"), tmp_path / "log0"),
        Process(on(2, "A=", "store", "serve", "--memcache-config", local, "--memory=1MiB"), tmp_path / "log2"),
    ]
    try:
        for server in servers:
            eventually(lambda server=server: "serving a store" in server.output() or server.process.poll() is not None)
            assert "of the cluster 'default'" in server.output()
        program = (  # its value goes to the host that was started by hand, and so outlives it
            "from memcache_hybrid import *; s = DistributedObjectStore(); "
            "exit(s.init(0) or s.put('key', b'value', ReplicateConfig(3)) or s.put('brief', b'value'))"
        )
        client = subprocess.run(on(1, f"MMC_LOCAL_CONFIG_PATH={local}", "run", "-c", program), capture_output=True)
        assert client.returncode == 0 and b"private store of 8 MiB" in client.stderr, client.stderr
        with Store(sockets[2]) as store:
            eventually(lambda: store.get_many(["key", "brief"]) == [b"value", None])
            addresses = {host["address"] for host in store.status()["cluster"]["hosts"]}
            assert len(addresses) == 3 and {f"{network.address(host)}:7000" for host in (1, 2)} < addresses
    finally:
        subprocess.run([*LOWLAND, "store", "stop", "--socket", sockets[1]])
        codes = [server.end(signal.SIGTERM) for server in reversed(servers)]
    assert codes == [0, 0]


def test_a_file_that_names_a_meta_service_still_works_on_one_host(network, tmp_path):
    program = "from memcache_hybrid import *; s = DistributedObjectStore(); exit(-(s.init(0) or s.put('key', b'x')))"
    for scheme, code, message in [("etcd", 1, "cannot join the cluster"), ("tcp", 0, "using this host alone")]:
        local = write_config(tmp_path / "local", meta_service_url=f"{scheme}://{network.address(0)}:5000")
        command = network.command(1, ["env", f"MMC_LOCAL_CONFIG_PATH={local}", *LOWLAND, "run", "-c", program])
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == code and message in result.stderr and "tls_enable is false" in result.stderr
