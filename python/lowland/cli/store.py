"""Run the KV-cache store, or ask after it: lowland store serve, status, stop or drain."""

import argparse
import contextlib
import json
import math
import os
import signal
import sys

from lowland.store.daemon import PROGRAM, connect
from lowland.store.memcache.cluster import serve_options
from lowland.store.memcache.config import LocalConfig
from lowland.store.memcache.service import MetaService
from lowland.store.status import describe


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
    for command in (status, stop, drain):
        command.add_argument("--socket", metavar="PATH", help="default: $LOWLAND_STORE, or this user's own socket")
    options = parser.parse_args(arguments)
    if options.command == "meta-service":
        return 1 if MetaService.main() else 0
    try:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # with no traceback
        with contextlib.closing(connect(options.socket, start=False, timeout=10)) as client:
            text = client.status()
        if options.command == "status":
            print(text if options.json else describe(json.loads(text)))
        else:  # it has just shown that it answers, and saving a large pool takes as long as it takes
            with contextlib.closing(connect(options.socket, start=False, timeout=math.inf)) as client:
                (client.stop if options.command == "stop" else client.drain)()
    except (OSError, ValueError, RuntimeError, MemoryError) as failure:
        print(f"lowland store: {failure}", file=sys.stderr)
        return 1
    return 0
