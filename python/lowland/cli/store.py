"""Run the KV-cache store, or ask after it: lowland store serve, status, stop, drain or demo."""

import argparse
import contextlib
import json
import math
import os
import signal
import sys
from typing import Any

from lowland.store.daemon import PROGRAM, connect
from lowland.store.demo import run as run_demo
from lowland.store.memcache.cluster import serve_options
from lowland.store.memcache.config import LocalConfig
from lowland.store.memcache.service import MetaService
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
        f"TLS {'on' if cluster['tls'] else 'off'}, epoch {cluster['epoch']}",
        *(f"{'trouble':12} {source['trouble']}" for source in (cluster, *hosts) if source["trouble"]),
        "",
        format_table(rows),
    ]


def _describe(status: dict[str, Any]) -> str:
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
        "metrics": status["metrics_url"] and "{metrics_url}/metrics",
    }
    lines = [f"{label:12} {row.format_map(shown)}" for label, row in rows.items() if row]
    return "\n".join(lines + (_describe_cluster(status["cluster"]) if "cluster" in status else []))


def _serve(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="lowland store serve", add_help=False, allow_abbrev=False)
    parser.add_argument("--memcache-config")
    options, rest = parser.parse_known_args(arguments)
    try:
        config = options.memcache_config and LocalConfig.from_file(options.memcache_config)
        implied = serve_options(config, "--insecure" in rest) if config else []
    except (OSError, ValueError) as failure:
        print(f"lowland store: {failure}", file=sys.stderr)
        return 2
    os.execv(PROGRAM, [PROGRAM, *implied, *rest])


def main(arguments: list[str]) -> int:
    if arguments[:1] == ["serve"]:
        return _serve(arguments[1:])
    parser = argparse.ArgumentParser(prog="lowland store", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("serve", help="run the daemon; see `lowland store serve --help`")
    commands.add_parser("meta-service", help="run the daemon as MemCache's mmc_meta_service, from its config file")
    status = commands.add_parser("status", help="show sizes and counters")
    status.add_argument("--json", action="store_true")
    stop = commands.add_parser("stop", help="stop the daemon, once it has saved its values to its disk tier")
    drain = commands.add_parser("drain", help="move this host's values to the rest of its cluster, then stop")
    demo = commands.add_parser("demo", help="run a cluster of three hosts on this machine, and kill one")
    demo.add_argument("--stay", action="store_true", help="keep the hosts running afterwards")
    for command in (status, stop, drain):
        command.add_argument("--socket", metavar="PATH", help="default: $LOWLAND_STORE, or this user's own socket")
    options = parser.parse_args(arguments)
    if options.command == "meta-service":
        return 1 if MetaService.main() else 0
    try:
        if options.command == "demo":
            with contextlib.suppress(KeyboardInterrupt):
                run_demo(_describe, options.stay)
            return 0
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's handler would run only once the daemon has answered
        with contextlib.closing(connect(options.socket, start=False, timeout=10)) as client:
            text = client.status()
        if options.command == "status":
            print(text if options.json else _describe(json.loads(text)))
        else:  # it has just shown that it answers, and saving a large pool takes as long as it takes
            with contextlib.closing(connect(options.socket, start=False, timeout=math.inf)) as client:
                (client.stop if options.command == "stop" else client.drain)()
    except (OSError, ValueError, RuntimeError, MemoryError) as failure:
        print(f"lowland store: {failure}", file=sys.stderr)
        return 1
    return 0
