"""Write KV-cache blocks through MemCache's interface from several processes, then read and verify them from others.

lowland run examples/memcache/benchmark.py --processes 2 --layers
"""

import argparse
import multiprocessing
import sys

from mutil_process import read_worker, write_worker


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--batch", type=int, default=4, help="keys a call")
    parser.add_argument("--calls", type=int, default=8)
    parser.add_argument("--layers", action="store_true", help="values of 122 pieces, not one block of 1 MiB")
    parser.add_argument("--device", choices=("npu", "cpu"), default="npu")
    options = parser.parse_args()
    if min(options.processes, options.batch, options.calls) < 1:
        parser.error("--processes, --batch and --calls are at least 1")
    for worker in (write_worker, read_worker):
        shared = (options.batch, 1 << 20, options.calls, 1, 1 + options.layers, "memcache", options.device)
        barrier = multiprocessing.Barrier(options.processes)
        children = [
            multiprocessing.Process(target=worker, args=(rank, *shared, options.processes, barrier))
            for rank in range(options.processes)
        ]
        for child in children:
            child.start()
        for child in children:
            child.join()
        if any(child.exitcode for child in children):
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
