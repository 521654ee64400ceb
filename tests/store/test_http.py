"""The metrics and MemCache's read-only routes."""

import http.client
import json
import re
from socket import create_connection
from urllib.parse import quote, urlsplit

import pytest

from lowland.store import Store

from ..requirements import require


@pytest.fixture
def site(serve):
    require("--metrics")
    serve("1MiB", "--metrics", "0", "--metrics-keys", disk="1MiB")
    with Store() as store:
        url = urlsplit(store.status()["metrics_url"])
        assert url.hostname == "127.0.0.1"

        def get(path, method="GET", code=200):
            connection = http.client.HTTPConnection(url.hostname, url.port, timeout=30)
            connection.request(method, path, None if method == "GET" else b"body")
            reply = connection.getresponse()
            assert reply.status == code and reply.headers["X-Content-Type-Options"] == "nosniff"
            text = reply.read().decode()
            return json.loads(text) if reply.headers["Content-Type"] == "application/json" else text

        with create_connection((url.hostname, url.port)) as stalled:
            stalled.sendall(b"GET /hea")
            yield store, get


def test_metrics(site):
    store, get = site
    store.put_many(["a", "b"], [bytes(600 << 10)] * 2), store.get_many(["none"])
    text = get("/metrics")
    samples = dict(line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#"))
    assert sorted({name.partition("{")[0] for name in samples}) == sorted(
        re.findall(r"# TYPE (\w+) (?:counter|gauge)\n", text)
    )
    expected = {
        "stored_keys": 2,
        "evict_operations_total": 1,
        "batch_alloc_requests_total": 1,
        "get_failures_total": 1,
        "mount_requests_total": 1,
        'segment_capacity_bytes{segment="rank-0-dram"}': 1 << 20,
        'allocated_bytes{medium="dram"}': 600 << 10,
    }
    assert {name: int(samples[f"memcache_{name}"]) for name in expected} == expected
    assert get("/metrics/summary").startswith("keys=2 evict=1 hbm_used=0/0 dram_used=614400/1048576 alloc_req=1")
    assert "\nget " in get("/metrics/ptracer") and "\nget " not in get("/api/v1/analysis/alloc_free_latency")


def test_routes(site):
    store, get = site
    store.put("key", bytes(1 << 18))
    assert get("/health")["status"] == "ok" and get("/leader")["present"] and get("/status")["keys"] == 1
    assert (get("/role"), get("/ha_status"), get("/get_all_segments")) == (
        "leader",
        "serving",
        "rank-0-dram\nrank-0-ssd\n",
    )
    found = {
        "key": "key",
        "size": 1 << 18,
        "prot": 0,
        "numBlobs": 1,
        "valid": True,
        "blobs": [{"rank": 0, "medium": "DRAM"}],
    }
    missing = found | {"key": "none", "size": 0, "numBlobs": 0, "valid": False, "blobs": []}
    assert get("/query_key?key=key") == found
    assert get("/batch_query_keys?keys=key,none") == {"success": True, "data": [found, missing]}
    assert get("/query_segment?segment=rank-0-dram")["remaining_ratio"] == 0.75
    assert get("/api/v1/segments/status?segment=rank-0-ssd")["status_name"] == "OK"
    assert get("/api/v1/capacity/usage")["cpu"]["free_bytes"] == 3 << 18
    assert [row["medium"] for row in get("/api/v1/capacity/segment_remaining")["segments"]] == ["DRAM", "SSD"]


def test_failures(site):
    _, get = site
    paths = ["/query_key", "/query_key?key=none", "/query_segment?segment=none", "/metadata?key=k"]
    replies = [*map(get, paths), get("/api/v1/drain_jobs", "POST"), get("/none", code=404), get("/health", "PUT", 405)]
    assert all(reply["success"] is False and reply["error_message"] and reply["timestamp"] for reply in replies)


def test_keys_stay_text(site):
    store, get = site
    keys = [
        b'"}\\',
        b"<script>",
        b"two\nlines\r",
        b"\x1b[2J\0",
        b"\xff\xc0\x80\xed\xa0\x80",
        "键\u2028\u202e".encode(),
        b"%s%n&",
    ]
    store.put_many(keys, [b"x"] * len(keys))
    lines = get("/get_all_keys").splitlines()
    assert all(line.isprintable() and "<" not in line for line in lines)
    assert sorted(json.loads(f'"{line}"').encode(errors="surrogateescape") for line in lines) == sorted(keys)
    assert [get(f"/query_key?key={quote(key)}")["key"].encode(errors="surrogateescape") for key in keys] == keys


@pytest.mark.needs("--metrics")
def test_no_route_tells_of_keys_unless_asked_to(serve):
    serve("1MiB", "--metrics", "0")
    with Store() as store:
        store.put("secret", b"x")
        url = urlsplit(store.status()["metrics_url"])
    for path in ("/get_all_keys", "/query_key?key=secret", "/batch_query_keys?keys=secret", "/status", "/metrics"):
        connection = http.client.HTTPConnection(url.hostname, url.port, timeout=30)
        connection.request("GET", path)
        reply = connection.getresponse()
        text = reply.read().decode()
        assert "secret" not in text and (reply.status == 403) == ("key" in path) == ("--metrics-keys" in text)
