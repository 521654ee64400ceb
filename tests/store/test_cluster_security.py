"""Who may join a cluster or talk to its hosts, and what a mistake in the options is told."""

import contextlib
import os
import re
import shutil
import socket
import ssl
import struct
import subprocess
import tempfile
from pathlib import Path

import pytest

from lowland.store import Store
from lowland.store.daemon import PROGRAM, connect
from tools.store.testbed import Host, make_certificate

HELLO, REFUSE, LOOKUP = 1, 2, 4
STRANGER = 61234
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")


def serve(tmp_path, *options):
    command = [PROGRAM, f"--socket={tmp_path}/socket", "--memory=1MiB", *map(str, options)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def flags(prefix, files):
    return [f"--{prefix}-{kind}={path}" for kind, path in files.items()]


def frame(op, body=b"", count=0, length=None):
    return struct.pack("<IBBHQQQ", len(body) if length is None else length, op, 0, count, 0, 0, 0) + body


def hello(least=1, most=1, identity=0):
    return frame(HELLO, struct.pack("<8s4H4Q", b"lowlandP", least, most, 0, 0, identity, 0, 0, 0))


def ask(host, message, context=None):
    """All that the host says before it hangs up."""
    address, _, port = host.status()["hosts"][0]["address"].rpartition(":")
    with socket.create_connection((address, int(port)), 30) as plain:
        reply = b""
        with (
            contextlib.suppress(ssl.SSLError, ConnectionError),
            context.wrap_socket(plain) if context else plain as link,
        ):
            link.sendall(message)
            while part := link.recv(4096):
                reply += part
        return reply


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--listen 7000", "--listen needs --etcd"),
        ("--etcd ETCD", "--etcd needs --listen"),
        ("--etcd ETCD --listen nowhere", "expected HOST:PORT"),
        ("--etcd ETCD, --listen 0", "expected URLs such as"),
        ("--etcd ftp://127.0.0.1:1 --listen 0", "expected URLs such as"),
        ("--etcd ETCD --listen 0 --cluster a/b", "expected 1 to 64 letters"),
        ("--etcd ETCD --listen 0 --replicas 9", "from 1 to 8"),
        ("--etcd ETCD --listen 0 --rank -1", "from 0 to 4095"),
        ("--etcd ETCD --listen 0 --tls-cert a", "go together"),
        ("--etcd ETCD --listen 0 --tls-any-name", "--tls-any-name needs --tls-ca"),
        ("--etcd http://ETCD --listen 0 --etcd-cert a --etcd-key b --etcd-ca c", "asks for TLS, but --etcd has"),
        ("--etcd ETCD --listen 0 --tls-cert a --tls-key b --tls-ca c", "cannot use the CA in c: No such file"),
        ("--etcd ETCD --listen 0.0.0.0:0", "beyond loopback, so it needs --tls-ca.*or else --insecure"),
        (
            "--etcd ETCD --listen 0 --join-timeout 0.2",
            "cannot join the cluster 'default': cannot reach etcd at http://127",
        ),
    ],
)
@pytest.mark.needs("--etcd")
def test_a_mistake_is_named(tmp_path, options, message):
    with socket.socket() as deaf:  # ours, and refuses connections
        deaf.bind(("127.0.0.1", 0))
        result = serve(tmp_path, *options.replace("ETCD", f"127.0.0.1:{deaf.getsockname()[1]}").split())
    assert result.returncode and re.search(message, result.stderr), result.stderr


def test_beyond_loopback_takes_tls_or_the_flag(network, testbed, tmp_path):
    bed = testbed(network)
    for options, message in [
        ([], "beyond loopback, so it needs https"),
        (["--insecure", "--listen=0.0.0.0:0"], "--advertise"),
    ]:
        command = [PROGRAM, f"--socket={tmp_path}/socket", f"--etcd={bed.urls[0]}", "--listen=0", *options]
        assert message in subprocess.run(network.command(0, command), capture_output=True, text=True, timeout=60).stderr
    host = bed.add_host("--memory=1MiB", "--listen=0.0.0.0:7000", f"--advertise={network.address(0)}:7000")
    bed.add_host("--memory=1MiB")
    bed.settle()
    assert host.status()["hosts"][0]["address"] == f"{network.address(0)}:7000"


def test_a_host_of_another_protocol_is_refused_clearly(cluster):
    (store,) = cluster.start(1)
    host = cluster.hosts[0]
    assert b"versions 2 to 3 of the peer protocol, and the other 1 to 1" in ask(host, hello(2, 3))
    assert b"different clusters" in ask(host, hello(1, 3))
    identity = int(cluster.record("identity").split()[-1])
    assert b"do not know each other" in ask(host, hello(identity=identity))
    for message in (frame(LOOKUP), frame(HELLO, length=1025), frame(99), b"GET / HTTP/1.1\r\n" * 3):
        assert ask(host, message) == b""
    assert store.put("key", b"value")

    newer = cluster.record("members/0").replace(b"-protocol 1", b"-protocol 2")
    cluster.etcd("kv/put", "members/9", re.sub(rb":\d+", b":0", newer))
    with pytest.raises(RuntimeError, match="host 9 at 127.0.0.1:0 speaks versions 2 to 2"):
        cluster.add()


def test_a_newer_host_that_still_speaks_this_protocol_is_welcome(cluster):
    cluster.start(1)
    cluster.etcd(
        "kv/put",
        "members/0",
        cluster.record("members/0").replace(b"most-protocol 1", b"most-protocol 2\nnew x"),
        ignore_lease=True,
    )
    assert cluster.start(1)[0].put("key", b"value", hosts=[0])


@needs_root
@pytest.mark.needs("setpriv")
@pytest.mark.parametrize("options", [[], ["--insecure"]])
def test_on_loopback_another_users_host_is_refused(cluster, fork, eventually, options):
    (store,), keys = cluster.start(1, *options), [f"key{number}" for number in range(20)]
    store.put_many(keys, [b"private"] * 20, replicas=2)

    def read():
        os.setuid(STRANGER)
        with Store(f"{folder}/socket", timeout=1 + 10 * len(options)) as theirs:
            assert theirs.get_many(keys) == [b"private" if options else None] * 20

    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chown(folder, STRANGER, STRANGER)
        for library in Path(PROGRAM).parents[2].glob("lowland.libs/*"):  # a release wheel's
            shutil.copy(library, folder)
        command = ["setpriv", f"--reuid={STRANGER}", "env", f"LD_LIBRARY_PATH={folder}", shutil.copy(PROGRAM, folder)]
        command += cluster.hosts[0].command[1:]
        other = Host([*command, f"--socket={folder}/socket", "--rank=1", "--insecure"], f"{folder}/socket")
        try:
            other.await_serving()
            assert fork(read).wait() == 0
            if not options:  # the other would talk to anyone, so it is ours that refuses, as caller and as callee
                eventually(
                    lambda: "different users" in cluster.hosts[0].output() and "different users" in other.output()
                )
        finally:
            other.end()


def test_hosts_of_one_user_meet_over_ipv6(cluster):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("it takes IPv6")
    (first,), (second,) = cluster.start(1, "--listen=[::1]:0"), cluster.start(1)
    assert first.put("key", b"value") and second.get("key") == b"value"


def test_etcds_peer_port_takes_a_certificate_too(testbed):
    bed = testbed(tls=True)
    bed.add_host("--memory=1MiB")  # joins only once etcd answers
    (port,) = re.findall(r"--listen-peer-urls=\S+:(\d+)", " ".join(bed.etcd[0].command))

    def answers(files):
        context = ssl.create_default_context(cafile=f"{bed.folder}/ca.pem")
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Python 3.13 would refuse the test bed's own authority
        if files:
            context.load_cert_chain(files["cert"], files["key"])
        with socket.create_connection(("127.0.0.1", int(port)), 30) as plain, contextlib.suppress(OSError):
            with plain if files is None else context.wrap_socket(plain, server_hostname="127.0.0.1") as link:
                link.sendall(b"GET /version HTTP/1.0\r\n\r\n")
                return b"etcdserver" in link.makefile("rb").read()
        return False

    assert [answers(files) for files in (None, {}, make_certificate(bed.folder, "own", ["127.0.0.1"]))] == [
        False,
        False,
        True,
    ]


def test_mutual_tls(testbed, tmp_path, eventually):
    bed = testbed(tls=True)
    hosts = [bed.add_host("--memory=8MiB", wait=False) for _ in range(2)]
    bed.settle()
    values = [b"small", bytes(range(256)) * 12345]
    with Store(hosts[0].socket) as writer, Store(hosts[1].socket) as reader:
        writer.put_many(["a", "b"], values)
        assert reader.get_many(["a", "b"]) == values and reader.remove("a") and hosts[0].status()["tls"]

    good = make_certificate(bed.folder, "good", ["127.0.0.1"])
    foreign = make_certificate(bed.folder, "foreign", ["127.0.0.1"], "other-ca") | {"ca": good["ca"]}

    def context(files):
        made = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        made.check_hostname, made.verify_mode = False, ssl.CERT_NONE
        if files:
            made.load_cert_chain(files["cert"], files["key"])
        return made

    assert b"different clusters" in ask(hosts[0], hello(), context(good))
    assert [b"clusters" in ask(hosts[0], hello(), way) for way in (context(foreign), context(None), None)] == [
        False
    ] * 3

    joining = [f"--etcd={bed.urls[0]}", "--listen=0", "--join-timeout=0.5"]
    for files in (foreign, good | {"ca": f"{bed.folder}/other-ca.pem"}):  # etcd doubts us; we doubt etcd
        assert "cannot reach etcd" in serve(tmp_path, *joining, *flags("tls", files)).stderr
    misnamed = make_certificate(bed.folder, "misnamed", ["127.0.0.2"])
    assert "does not name 127.0.0.1" in serve(tmp_path, *joining, *flags("tls", misnamed)).stderr

    bed.add_host("--memory=1MiB", "--tls-any-name", *flags("tls", misnamed))
    eventually(lambda: "certificate of host 2 does not name 127.0.0.1" in hosts[0].status()["hosts"][-1]["trouble"])
    assert not hosts[0].status()["hosts"][-1]["reachable"]


def test_a_detached_host_keeps_its_relative_tls_files(testbed, tmp_path, eventually):
    """libcurl reads them again for each connection, by when the daemon has left its folder."""
    bed = testbed(tls=True)
    files = {kind: Path(path).name for kind, path in make_certificate(bed.folder, "own", ["127.0.0.1"]).items()}
    command = [PROGRAM, f"--socket={tmp_path}/socket", "--memory=1MiB", "--detach", f"--etcd={bed.urls[0]}"]
    subprocess.run([*command, "--listen=0", *flags("tls", files)], cwd=bed.folder, check=True, timeout=60)
    with contextlib.closing(connect(tmp_path / "socket")) as client, Store(tmp_path / "socket") as store:
        try:
            bed.etcd[0].end()
            eventually(lambda: store.status()["cluster"]["trouble"])
            bed.etcd[0].start()
            eventually(lambda: not store.status()["cluster"]["trouble"])
        finally:
            client.stop()


def test_a_revoked_certificate_and_a_key_with_a_password(cluster, tmp_path, eventually):
    good, revoked = (make_certificate(tmp_path, name, ["127.0.0.1"]) for name in ("good", "revoked"))
    (tmp_path / "index").touch()
    (tmp_path / "config").write_text("[ca]\ndefault_ca=a\n[a]\ndatabase=index\ndefault_md=sha256\ndefault_crl_days=1\n")
    (tmp_path / "password").write_text("secret\r\n")
    authority = "ca -config config -cert ca.pem -keyfile ca.key"
    locking = "pkey -in good.key -out locked.key -aes128 -passout pass:secret"
    for command in (f"{authority} -revoke revoked.pem", f"{authority} -gencrl -out crl", locking):
        subprocess.run(["openssl", *command.split()], cwd=tmp_path, check=True, capture_output=True)
    good |= {"key": tmp_path / "locked.key", "crl": tmp_path / "crl"}
    with pytest.raises(RuntimeError, match="cannot use the key in"):
        cluster.add(*flags("tls", good))
    host = cluster.add(*flags("tls", good | {"password": tmp_path / "password"}))
    cluster.add(*flags("tls", revoked))
    eventually(lambda: "certificate revoked" in host.status()["hosts"][-1]["trouble"])


@pytest.mark.needs("--etcd")
def test_only_the_daemon_links_the_libraries():
    (extension,) = Path(PROGRAM).parents[1].glob("_core*.so")
    linked = [subprocess.run(["ldd", path], capture_output=True, text=True).stdout for path in (PROGRAM, extension)]
    assert [[name in text for name in ("libcurl", "libssl")] for text in linked] == [[True, True], [False, False]]
