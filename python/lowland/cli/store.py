"""Run the KV-cache store, or ask after it: lowland store serve, status or stop."""

import argparse
import contextlib
import json
import math
import os
import sys
from typing import Any

from lowland.store.daemon import PROGRAM, connect
from lowland.store.memcache.service import MetaService


def _size(size: float) -> str:
    unit = min(int(math.log2(max(size, 1))) // 10, 4)
    return f"{size / 1024**unit:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[unit]}"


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
    return "\n".join(f"{label:12} {row.format_map(shown)}" for label, row in rows.items() if row)


def main(arguments: list[str]) -> int:
    if arguments[:1] == ["serve"]:
        os.execv(PROGRAM, [PROGRAM, *arguments[1:]])
    parser = argparse.ArgumentParser(prog="lowland store", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("serve", help="run the daemon; see `lowland store serve --help`")
    commands.add_parser("meta-service", help="run the daemon as MemCache's mmc_meta_service, from its config file")
    status = commands.add_parser("status", help="show sizes and counters")
    status.add_argument("--json", action="store_true")
    stop = commands.add_parser("stop", help="stop the daemon, once it has saved its values to its disk tier")
    for command in (status, stop):
        command.add_argument("--socket", metavar="PATH", help="default: $LOWLAND_STORE, or this user's own socket")
    options = parser.parse_args(arguments)
    if options.command == "meta-service":
        return 1 if MetaService.main() else 0
    try:
        with contextlib.closing(connect(options.socket, start=False, timeout=10)) as client:
            text = client.status()
        if options.command == "status":
            print(text if options.json else _describe(json.loads(text)))
        else:  # it has just shown that it answers, and saving a large pool takes as long as it takes
            with contextlib.closing(connect(options.socket, start=False, timeout=math.inf)) as client:
                client.stop()
    except (OSError, ValueError, RuntimeError) as failure:
        print(f"lowland store: {failure}", file=sys.stderr)
        return 1
    return 0
