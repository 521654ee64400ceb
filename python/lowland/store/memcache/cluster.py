"""What MemCache's files say about other hosts, as options of `lowland store serve`.

etcd takes the meta service's place, at its address, and a host's daemon takes that of `hcom_url`.
"""

import ipaddress
import os
import socket
import subprocess
import sys
from urllib.parse import urlsplit

from lowland._core import store as core
from lowland.store.daemon import PROGRAM
from lowland.store.memcache.codes import log
from lowland.store.memcache.config import LocalConfig, MetaConfig, from_text
from lowland.store.memcache.settings import RangeError

Config = LocalConfig | MetaConfig
JOIN_SECONDS = 6  # enough to outwait this host's last membership


def _is_local(host: str | None) -> bool:
    try:
        address = ipaddress.ip_address(host or "127.0.0.1")
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified


def _host(address: str) -> str | None:
    return urlsplit(f"//{address}").hostname


def _split(url: str) -> tuple[str, list[str], str]:
    """The scheme, each HOST:PORT, and the path."""
    scheme, _, rest = url.rpartition("://")
    addresses, _, path = rest.partition("/")
    return scheme or "tcp", addresses.split(","), path.strip("/")


def demands_cluster(config: Config) -> bool:
    return _split(config.meta_service_url)[0] == "etcd"


def names_cluster(config: Config) -> bool:
    scheme, addresses, _ = _split(config.meta_service_url)
    return scheme == "etcd" or (scheme in ("tcp", "http") and not _is_local(_host(addresses[0])))


def tls_files(config: Config, prefix: str = "") -> dict[str, str]:
    """By the ends of our flags' names. Empty if that TLS is off."""
    if not getattr(config, f"{prefix}tls_enable", False):
        return {}
    names = {"ca": "ca", "cert": "cert", "key": "key", "crl": "ca_crl", "password": "key_pass"}
    files = {kind: path for kind, name in names.items() if (path := getattr(config, f"{prefix}tls_{name}_path"))}
    if missing := [name for name in ("ca", "cert", "key") if name not in files]:
        raise RangeError(f"{prefix}tls_enable is true, but {prefix}tls_{missing[0]}_path is not set")
    if "password" in files and getattr(config, f"{prefix}tls_decrypter_path"):
        raise ValueError(f"{prefix}tls_decrypter_path is not supported; keep the password itself in the key_pass file")
    return files


def check_tls(config: LocalConfig) -> None:
    for prefix in ("", "hcom_"):
        tls_files(config, prefix)


def etcd_urls(config: Config) -> list[str]:
    return [f"http{'s' * config.tls_enable}://{address}" for address in _split(config.meta_service_url)[1]]


def _listen_address(config: Config) -> str:
    """Files are often copied from host to host with `hcom_url` left on loopback. The route to etcd decides then."""
    address = _split(getattr(config, "hcom_url", "127.0.0.1:0"))[1][0]
    if not _is_local(_host(address)):
        return address
    target = urlsplit(etcd_urls(config)[0])
    family, *_, destination = socket.getaddrinfo(target.hostname, target.port, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect(destination)  # sends nothing
        host = probe.getsockname()[0]
    return f"{f'[{host}]' if ':' in host else host}:{address.rpartition(':')[2]}"


def _allows_plain_traffic() -> bool:
    text = os.environ.get("LOWLAND_STORE_INSECURE") or "0"
    try:
        return bool(from_text(text.strip(), bool))
    except ValueError as failure:
        raise ValueError(f"LOWLAND_STORE_INSECURE: {failure}") from None


def serve_options(config: Config, insecure: bool = False) -> list[str]:
    """Raises ValueError or OSError."""
    scheme, addresses, name = _split(config.meta_service_url)
    if scheme not in ("tcp", "http", "etcd"):
        raise ValueError(f"meta_service_url is {config.meta_service_url}; expected tcp://HOST:PORT or etcd://HOST:PORT")
    insecure |= _allows_plain_traffic()
    to_etcd = tls_files(config)
    if not to_etcd and not insecure and not all(_is_local(_host(address)) for address in addresses):
        raise ValueError("tls_enable is false; turn it on, or allow plain traffic with LOWLAND_STORE_INSECURE=1")
    to_peers = tls_files(config, "hcom_") or to_etcd
    options = [f"--etcd={','.join(etcd_urls(config))}", f"--listen={_listen_address(config)}"]
    options += [f"--etcd-{kind}={os.path.abspath(path)}" for kind, path in to_etcd.items()]
    options += [f"--tls-{kind}={os.path.abspath(path)}" for kind, path in to_peers.items()]
    # One certificate often serves all of a deployment's hosts.
    return (
        options + ["--tls-any-name"] * bool(to_peers) + ["--insecure"] * insecure + [f"--cluster={name}"] * bool(name)
    )


def stay_alone(config: Config, reason: object) -> None:
    """A file that was copied from a deployment names its meta service, and must still work on one host alone."""
    if demands_cluster(config):
        raise ConnectionError(f"cannot join the cluster at {config.meta_service_url}: {reason}")
    log.warning("lowland store: using this host alone, not the cluster at %s: %s", config.meta_service_url, reason)


def start_member(config: LocalConfig, donated_bytes: int) -> None:
    """Starts the user's own daemon as a host of the cluster, unless it is running."""
    try:
        options = serve_options(config)
    except (ValueError, OSError) as failure:
        return stay_alone(config, failure)
    memory = [f"--memory={donated_bytes}"] if donated_bytes else []
    command = [PROGRAM, "--private", f"--join-timeout={JOIN_SECONDS}", *memory, *options]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    sys.stderr.write(done.stdout)
    if done.returncode not in (0, core.EXIT_ALREADY_SERVED):
        stay_alone(config, done.stderr.strip().removeprefix("lowland store: "))
