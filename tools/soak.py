"""Serve random prompts with examples/llm for an hour, and exit 1 if memory, descriptors or threads grow.

    lowland run -m tools.soak --minutes 60 --load 0.1

Two ranks share a small random model, with a store so small that it evicts all the time. After every ten prompts they
form a new process group and reconnect to the store. Every answer is compared with that of transformers.
"""

import argparse
import os
import random
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
import transformers

from examples.llm.generate import PAGE, Model, Prefixes, generate, warm_up
from lowland.store import Store
from lowland.store.daemon import temporary_store

RANKS, LONGEST_PROMPT, NEW_TOKENS = 2, 12 * PAGE, 12
SAMPLES = 12
SLACK_KIB = 1024  # an allocator's free lists move about this much


class Usage(NamedTuple):
    memory_kib: int
    descriptors: int
    threads: int


def usage(pid: int) -> Usage:
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    # Without mapped files, whose pages the kernel may take back at any time, which would hide a leak.
    memory_kib = sum(int(status[field].split()[0]) for field in ("RssAnon", "RssShmem", "VmSwap"))
    return Usage(memory_kib, len(os.listdir(f"/proc/{pid}/fd")), int(status["Threads"]))


def has_grown(samples: list[Usage]) -> bool:
    """Whether the last third peaks above the middle one. The first is left for pools and caches to fill."""
    third = len(samples) // 3
    before, after = (Usage(*map(max, *part)) for part in (samples[third:-third], samples[-third:]))
    return any(late > early + slack for early, late, slack in zip(before, after, (SLACK_KIB, 0, 0), strict=True))


def small_model() -> Any:
    torch.manual_seed(0)
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "vocab_size": 300}
    config = transformers.LlamaConfig(**heads, **sizes, initializer_range=0.2)
    return transformers.LlamaForCausalLM(config).requires_grad_(False).eval()


def serve_one(model: Model, prefixes: Prefixes, source: Any, choose: random.Random) -> None:
    shared = random.Random(choose.randrange(40)).choices(range(300), k=choose.randrange(LONGEST_PROMPT // 2))
    prompt = shared + choose.choices(range(300), k=choose.randint(1, LONGEST_PROMPT // 2))
    answer = list(generate(model, prefixes, prompt, NEW_TOKENS))
    logits = source(torch.tensor([prompt + answer[:-1]])).logits[0, -NEW_TOKENS:]
    if (logits.amax(1) - logits[range(NEW_TOKENS), answer]).max() > 1e-3:  # near ties may go either way
        sys.exit(f"a wrong answer to {prompt}")


def join(rank: int, path: str) -> None:
    """Each group meets in a new file, since PyTorch's rendezvous store keeps the keys of every group it has had."""
    dist.init_process_group("hccl", init_method=f"file://{path}", world_size=RANKS, rank=rank)
    sys.excepthook = sys.__excepthook__  # or PyTorch adds a wrapper for each group


def run_rank(rank: int, options: argparse.Namespace, folder: str, daemon: int) -> None:
    torch.set_num_threads(2)
    join(rank, f"{folder}/ranks")
    source, choose = small_model(), random.Random(0)
    model = Model(source, LONGEST_PROMPT + NEW_TOKENS)
    prefixes = Prefixes(model, source)
    warm_up(model)
    watched = {f"rank {rank}": os.getpid()} | ({"store": daemon} if rank == 0 else {})
    history: dict[str, list[Usage]] = {name: [] for name in watched}
    start, busy_before, requests, reused = time.monotonic(), time.process_time(), 0, 0
    for sample in range(1, SAMPLES + 1):
        is_due = torch.zeros(1, device="npu")
        while not is_due.item():
            for _ in range(10):
                serve_one(model, prefixes, source, choose)
                requests, reused = requests + 1, reused + prefixes.reused
            is_due.fill_(time.monotonic() - start > 60 * options.minutes * sample / SAMPLES)
            dist.all_reduce(is_due)
            dist.destroy_process_group()
            join(rank, f"{folder}/ranks-{requests}")
            prefixes.store.close()
            prefixes = Prefixes(model, source)
            time.sleep(max(0, (time.process_time() - busy_before) * RANKS / options.load - (time.monotonic() - start)))
        dist.barrier()  # no rank is between two connections
        progress = f"{(time.monotonic() - start) / 60:.1f} min, {requests} requests, {reused} tokens reused"
        for name, pid in watched.items():
            history[name].append(usage(pid))
            print(f"{progress}: {name} {history[name][-1]}\n", end="", flush=True)
        dist.barrier()
    dist.destroy_process_group()
    for name, samples in history.items():
        if has_grown(samples):
            sys.exit(f"{name} has grown")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--load", type=float, default=RANKS, help="the cores to keep busy, on average")
    options = parser.parse_args()
    if not (options.minutes > 0 and options.load > 0):
        parser.error("--minutes and --load must be above 0")
    os.environ["OMP_WAIT_POLICY"] = "passive"  # the ranks may have more threads than there are cores
    with tempfile.TemporaryDirectory() as folder, temporary_store("--memory", "2MiB") as socket:
        os.environ["LOWLAND_STORE"] = socket
        with Store() as store:
            daemon = store.status()["pid"]
        try:
            torch.multiprocessing.spawn(run_rank, (options, folder, daemon), RANKS)
        except torch.multiprocessing.ProcessExitedException as error:
            sys.exit(str(error))
    print("no growth")


if __name__ == "__main__":
    main()
