"""A daemon's status, for people to read."""

import math
from typing import Any

from lowland.tables import format_table


def _size(size: float) -> str:
    unit = min(int(math.log2(max(size, 1))) // 10, 4)
    return f"{size / 1024**unit:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[unit]}"


def _describe_host(host: dict[str, Any]) -> list[str]:
    state = "draining" if host["draining"] else "serving" if host["serving"] else "cut off"
    return [
        *map(str, (host["rank"], host["address"], state if host["reachable"] else "unreachable", host["keys"])),
        f"{_size(host['used_bytes'])} of {_size(host['memory_bytes'])}",
        f"{_size(host['disk_used_bytes'])} of {_size(host['disk_bytes'])}" if host["disk_bytes"] else "-",
        *map(str, (host["directory_keys"], _size(host["sent_bytes_total"]), _size(host["received_bytes_total"]))),
    ]


def _describe_cluster(cluster: dict[str, Any]) -> list[str]:
    hosts = cluster["hosts"]
    keys, used, memory = (
        sum(host[name] for host in hosts) for name in ("directory_keys", "used_bytes", "memory_bytes")
    )
    rows = ["rank address state values memory disk directory sent received".split(), *map(_describe_host, hosts)]
    return [
        f"{'cluster':12} {cluster['name']}: {len(hosts)} hosts, {keys} keys, {_size(used)} of {_size(memory)} used",
        f"{'this host':12} rank {cluster['rank']}, {'serving' if cluster['serving'] else 'cut off'}, "
        f"TLS {'on' if cluster['tls'] else 'off'}, epoch {cluster['epoch']}, "
        f"cluster version {cluster['version']}",
        *(f"{'trouble':12} {source['trouble']}" for source in (cluster, *hosts) if source["trouble"]),
        "",
        format_table(rows),
    ]


def describe(status: dict[str, Any]) -> str:
    shown: dict[str, Any] = {name: _size(value) if name.endswith("_bytes") else value for name, value in status.items()}
    shown["clients"] -= 1  # this command
    rows = {
        "socket": "{socket}",
        "daemon": "pid {pid}, version {version}, up {uptime_seconds} s" + ", private" * status["private"],
        "clients": "{clients}",
        "keys": "{keys} stored, {unfinished} being written",
        "memory": "{used_bytes} of {memory_bytes} used, {held_bytes} held",
        "gets": "{hits} hits, {misses} misses",
        "evictions": "{evictions}",
        "disk": status["disk"] and "{disk_used_bytes} of {disk_bytes} used by {disk_keys} keys in {disk}",
        "disk faults": status["disk"] and "{disk_damaged} damaged files, {disk_failed_writes} failed writes",
        "trouble": status.get("descriptor_shortages") and "out of file descriptors {descriptor_shortages} times",
        "metrics": status["metrics_url"] and "{metrics_url}/metrics",
    }
    lines = [f"{label:12} {row.format_map(shown)}" for label, row in rows.items() if row]
    return "\n".join(lines + (_describe_cluster(status["cluster"]) if "cluster" in status else []))
