"""Runs etcd, for the meta service and for trying a cluster on one machine."""

from lowland.store.programs import find_program


def command(folder: str, url: str, peer_urls: list[str], index: int, tls: dict[str, str]) -> list[str]:
    """Member `index` of an etcd. `tls` has the files ca, cert, key and perhaps crl, or is empty.

    etcd serves all its calls on the peers' port too, so `tls` covers that, whatever scheme `peer_urls` have.
    """
    if tls:
        peer_urls = [f"https://{peer.rpartition('://')[2]}" for peer in peer_urls]
    flags = {
        "name": f"member{index}",
        "data-dir": folder,
        "listen-client-urls": url,
        "advertise-client-urls": url,
        "listen-peer-urls": peer_urls[index],
        "initial-advertise-peer-urls": peer_urls[index],
        "initial-cluster": ",".join(f"member{number}={peer}" for number, peer in enumerate(peer_urls)),
        "auto-compaction-retention": "24h",
        "pre-vote": "true",  # or a member that was cut off deposes the leader on its return
        "logger": "zap",
        "log-level": "error",
    }
    names = {"ca": "trusted-ca-file", "cert": "cert-file", "key": "key-file", "crl": "client-crl-file"}
    peer_names = {
        "ca": "peer-trusted-ca-file",
        "cert": "peer-cert-file",
        "key": "peer-key-file",
        "crl": "peer-crl-file",
    }
    flags |= {flag: tls[name] for name, flag in (*names.items(), *peer_names.items()) if name in tls}
    if tls:
        flags |= {"client-cert-auth": "true", "peer-client-cert-auth": "true"}
    return [find_program("etcd", "etcd-server"), *(f"--{flag}={value}" for flag, value in flags.items())]
