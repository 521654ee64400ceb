"""MemCache's configuration, and the pool that follows from it."""

import os
import signal
import subprocess
import sys

import pytest
from memcache_hybrid import LocalConfig, MetaConfig, MetaService

from lowland._core.store import parse_size
from lowland.store import Store

MIB = 1 << 20
SIZE = "ock.mmc.local_service.dram.size"


@pytest.fixture
def write(tmp_path):
    def write(content):
        (tmp_path / "mmc.conf").write_bytes(content.encode() if isinstance(content, str) else content)
        return str(tmp_path / "mmc.conf")

    return write


def test_sizes():
    sizes = {"1gb": 1 << 30, " 1 GiB ": 1 << 30, "1.5M": 3 << 19, "4096": 4096, "7B": 7, ".5k": 512, "1TB": 1 << 40}
    assert {text: parse_size(text) for text in sizes} == sizes
    for text in ("", "GB", "-1", "1e3", "1,5GB", "1.2.3", "1 PB", "1GBs", "nan", "9" * 400, "1iB"):
        with pytest.raises(ValueError, match="is not a size"):
            parse_size(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_as_people_save_them(write, caplog, encoding, newline):
    lines = [
        f"\t{SIZE}   =  3 MiB  # a comment",
        "# 注释 = ignored",
        "[section]",
        'ock.mmc.local_service.protocol="device_urma"',
        "ock.mmc.from.a.later.release = 1",
        "ock.mmc.client.aggregate.io = FALSE",
        "ock.mmc.evict_threshold_high = 95",
        "ock.mmc.local_service.hcom.tls.key.pass.path = /a#b",
        "ock.mmc.tls.ca.crl.path =  # none yet",
        "ock.mmc.local_service.hbm.size: 1GB",
        "; ock.mmc.log_level = loud",
        "ubsio.mem.size_in_gb = 10",
        "ock.mmc.dynamic_config.enable = true",
        "ock.mmc.meta_service.lru_type = LRU",
    ]
    path = write(newline.join(lines).encode(encoding))
    config = LocalConfig.from_file(path)
    assert (config.dram_size, config.max_dram_size, config.protocol) == ("3 MiB", "3 MiB", "device_urma")
    assert (config.aggregate_io, config.hcom_tls_key_pass_path, config.donated_bytes()) == (False, "/a#b", 1 << 30)
    assert config.tls_ca_crl_path == "" and caplog.messages == [
        f"lowland store: {path}:5: ignoring the unknown key 'ock.mmc.from.a.later.release'",
        f"lowland store: {path}:10: ignoring a line that has no '='",
    ]
    meta = MetaConfig.from_file(path)
    assert (meta.evict_threshold_high, meta.lru_type) == (95, 0)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{SIZE} = lots", "'lots' is not a size"),
        (f"{SIZE} = 17TB", "16 TiB"),
        ("ock.mmc.local_service.max.dram.size = 1MB", "less than dram_size"),
        ("ock.mmc.log_level = info", "already set at"),
        ("ock.mmc.client.timeout.seconds = 601", "expected 1 to 600"),
        ("ock.mmc.local_service.world_size = many", "not a whole number"),
        ("ock.mmc.ubs_io.enable = maybe", "not true or false"),
        ("ock.mmc.meta_service_url = tcp://127.0.0.1", "not a URL"),
        ("ock.mmc.meta_service_url = tpc://127.0.0.1:5000", "not a URL"),
        ("ock.mmc.local_service.hcom_url = tcp://127.0.0.1:port", "port"),
        ("ock.mmc.local_service.protocol = device_rmda", "expected host_rdma"),
        ("ock.mmc.local_service.storage.enabled = maybe", "not true or false"),
    ],
)
def test_a_bad_file_fails_init_and_names_the_line(write, memcache, monkeypatch, caplog, line, message):
    path = write(f"ock.mmc.log_level = warn\r\n\r\n{line}\r\n")
    monkeypatch.setenv("MMC_LOCAL_CONFIG_PATH", path)
    assert memcache.init(0) == -1
    assert f"{path}:3: " in caplog.text and message in caplog.text


@pytest.mark.parametrize(
    ("line", "disk", "message"),
    [
        ("ubs_io.enable = true", None, "ubs_io.enable has no effect: the store has no disk tier"),
        ("local_service.storage.enabled = true", None, "storage.enabled has no effect: the store has no disk tier"),
        ("local_service.storage.enabled = true", "1MiB", None),
        ("local_service.storage.enabled = false", None, None),
        ("client.retry_milliseconds = 500", None, "retry_milliseconds has no effect"),
        ("local_service.hbm.size = 8MB", None, "donates 10 MiB, but the pool cannot grow past 8 MiB"),
    ],
)
def test_a_setting_that_does_not_get_what_it_asks_for(write, serve, memcache, monkeypatch, caplog, line, disk, message):
    serve(disk=disk)
    monkeypatch.setenv("MMC_LOCAL_CONFIG_PATH", write(f"{SIZE} = 2MB\nock.mmc.{line}"))
    assert memcache.init(0) == 0 and [message in text for text in caplog.messages] == [True] * bool(message)


def test_a_missing_file_is_named(memcache, monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("MMC_LOCAL_CONFIG_PATH", str(tmp_path / "absent.conf"))
    assert memcache.init(0) == -1 and "absent.conf" in caplog.text


def test_config_objects(memcache):
    config = LocalConfig()
    assert {"LocalConfig {", "  max_dram_size: 1TB", "  aggregate_io: true", "  tag: "} < set(config.str().split("\n"))
    assert not hasattr(config, "hcom_tls_package_path") and MetaConfig().metrics_url == "http://127.0.0.1:8000"
    with pytest.raises(TypeError):
        config.dram_size = 5
    with pytest.raises(AttributeError):
        config.dram = "5GB"
    for name, value, code in (
        ("dram_size", "lots", -1),
        ("dram_size", "2TB", -3000),
        ("world_size", 0, -3000),
        ("protocol", "pigeon", -3000),
        ("aggregate_num", 131073, -3000),
        ("tls_enable", True, -3000),
    ):
        config = LocalConfig()
        setattr(config, name, value)
        assert memcache.setup(config) == code
    assert memcache.setup(LocalConfig()) == memcache.setup(config) == 0
    meta = MetaConfig()
    meta.zmq_private_key = "secret"
    assert "secret" not in meta.zmq_private_key + repr(meta)
    meta.evict_threshold_low = 90
    assert MetaService.setup(meta) == -1


def test_a_private_pool_is_the_sum_of_its_donors(memcache, fork):
    config = LocalConfig()
    config.dram_size = "5MB"
    assert memcache.setup(config) == memcache.init(0) == 0
    with Store() as store:
        assert store.status()["memory_bytes"] == 6 * MIB
        assert fork(lambda: memcache.put("large", bytes(10 * MIB))).wait() == 0
        assert store.status()["memory_bytes"] == 12 * MIB and store.size("large") == 10 * MIB


def test_a_process_that_donates_nothing_uses_the_pool_of_one_that_does(memcache, fork):
    def worker():
        memcache.close()
        config.dram_size = "0GB"
        assert memcache.setup(config) == memcache.init(0) == memcache.put("key", b"value") == 0

    config = LocalConfig()
    config.dram_size = "4MB"
    assert memcache.setup(config) == memcache.init(0) == 0
    assert fork(worker).wait() == 0 and memcache.get("key") == b"value"
    with Store() as store:
        assert store.status()["memory_bytes"] == 4 * MIB


def test_a_pool_of_a_given_size_keeps_it(serve, memcache):
    serve("4MiB")
    assert memcache.setup(LocalConfig()) == memcache.init(0) == 0
    with Store() as store:
        assert store.status()["memory_bytes"] == 4 * MIB


@pytest.mark.parametrize("already_served", [False, True])
def test_the_meta_service_serves_until_a_signal(write, serve, own_default_socket, already_served):
    if already_served:
        serve()
    lines = "meta_service.metrics_url = http://127.0.0.1:0", "meta.lease_ttl_ms = 77", "meta.ha.enable = 1"
    path = write("".join(f"ock.mmc.{line}\n" for line in lines))
    command = [sys.executable, "-m", "lowland", "store", "meta-service"]
    environment = os.environ | {"MMC_META_CONFIG_PATH": path}
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as service:
        try:
            assert "meta.ha.enable has no effect" in service.stdout.readline()
            assert any(
                ("will use the store" if already_served else "serving a store") in line for line in service.stdout
            )
            with Store(start=False) as store:
                assert store.status()["lease_ms"] == (10000 if already_served else 77)
        finally:
            service.send_signal(signal.SIGTERM)
        assert service.wait(30) == 0
    assert not own_default_socket.exists()
