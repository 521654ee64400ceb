"""The figures of generate.py, on one rank: lowland run examples/llm/benchmark.py [decode] [prefix] [perplexity]"""

import argparse
import copy
import math
import pydoc_data.topics
import random
import statistics
import time
from collections.abc import Callable, Iterable
from typing import Any

import torch
import transformers
from generate import PAGE, Model, Prefixes, generate, load, warm_up

import lowland.device

NEW_TOKENS, PREFIX_TOKENS, QUESTION_TOKENS, WINDOW = 64, 2000, 16, 1024
SMOLLM2_SHAPE = {
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "vocab_size": 49152,
    "max_position_embeddings": 8192,
    "tie_word_embeddings": True,
}


def load_source(options: argparse.Namespace) -> Any:
    if options.model != "random":
        return load(options.model, options.dtype)
    torch.manual_seed(0)
    source = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SMOLLM2_SHAPE))
    source.generation_config = transformers.GenerationConfig()
    return source.to(getattr(torch, options.dtype)).requires_grad_(False).eval()


class Stamps(transformers.generation.BaseStreamer):
    """The tokens of one answer, and when each came."""

    def __init__(self, tokens: Iterable[int] = ()) -> None:
        self.tokens: list[int] = []
        self.times: list[float] = []
        for token in tokens:
            self.note(token)

    def note(self, token: int) -> None:
        self.tokens.append(token)
        self.times.append(time.perf_counter())

    def put(self, value: torch.Tensor) -> None:
        if value.dim() == 1:  # the prompt comes first, as a matrix
            self.note(int(value))

    def end(self) -> None:
        pass

    def rate(self) -> float:
        return (len(self.times) - 1) / (self.times[-1] - self.times[0])


def decode(source: Any, options: argparse.Namespace) -> None:
    """Tokens a second after the first, following a prompt of 32. The contenders take turns."""
    prompt, backing = random.Random(0).sample(range(source.config.vocab_size), 32), lowland.device.backing_device()
    peer = source if backing.type == "cpu" else copy.deepcopy(source).to(backing)

    def of_transformers() -> Stamps:
        peer.generate(torch.tensor([prompt], device=backing), max_new_tokens=NEW_TOKENS, streamer=(stamps := Stamps()))
        return stamps

    def of_lowland(quantised: bool) -> Callable[[], Stamps]:
        model = Model(source, len(prompt) + NEW_TOKENS, quantised)
        warm_up(model)
        return lambda: Stamps(generate(model, None, prompt, NEW_TOKENS))

    contenders = {"transformers": of_transformers, "lowland": of_lowland(False), "quantised": of_lowland(True)}
    rounds = [{name: run() for name, run in contenders.items()} for _ in range(options.rounds)]
    if options.dtype == "float32" and any(each["lowland"].tokens != each["transformers"].tokens for each in rounds):
        raise SystemExit("the tokens differ from those of transformers")
    for name in contenders:
        rate = statistics.median(each[name].rate() for each in rounds)
        gains = sorted(each[name].rate() / each["transformers"].rate() for each in rounds)
        print(
            f"{name}: {rate:.1f} tokens a second, {statistics.median(gains):.2f}x ({gains[0]:.2f} to {gains[-1]:.2f})"
        )


def store_prefix(rank: int, options: argparse.Namespace, tokens: list[int]) -> None:
    source = load_source(options)
    model = Model(source, len(tokens))
    model.prefill(tokens, 0)
    Prefixes(model, source).save(tokens)


def prefix(source: Any, options: argparse.Namespace) -> None:
    """Time to first token, when another process has stored all of the prompt but a question at its end."""
    shared = random.Random().choices(range(source.config.vocab_size), k=PREFIX_TOKENS)
    prompt = shared + list(range(QUESTION_TOKENS))
    writer = torch.multiprocessing.spawn(store_prefix, (options, shared), join=False)
    model = Model(source, len(prompt) + PAGE)
    prefixes = Prefixes(model, source)
    warm_up(model)
    writer.join()

    def first_token(store: Prefixes | None) -> tuple[int, float]:
        model.cache.zero_()
        torch.npu.synchronize()
        start = time.perf_counter()
        return next(generate(model, store, prompt, 1)), 1000 * (time.perf_counter() - start)

    for _ in range(options.rounds):
        (expected, cold), (token, warm) = first_token(None), first_token(prefixes)
        if prefixes.reused != PREFIX_TOKENS or (options.dtype == "float32" and token != expected):
            raise SystemExit(f"{prefixes.reused} tokens were reused, and gave token {token} in place of {expected}")
        print(f"first token: {cold:.0f} ms without the prefix, {warm:.1f} ms with it, {cold / warm:.1f}x")


def perplexity(source: Any, options: argparse.Namespace) -> None:
    """Of the first four windows of a text: by default Python's language reference, as `pydoc` has it."""
    text = options.text.read() if options.text else "\n".join(pydoc_data.topics.topics.values())
    tokens = transformers.AutoTokenizer.from_pretrained(options.model).encode(text[:30000], verbose=False)
    windows = [tokens[start : start + WINDOW] for start in range(0, min(len(tokens) - 1, 4 * WINDOW), WINDOW)]

    def report(name: str, logits_of: Callable[[list[int]], torch.Tensor]) -> None:
        loss = torch.nn.CrossEntropyLoss(reduction="none")
        losses = [loss(logits_of(window)[:-1].float().cpu(), torch.tensor(window[1:])) for window in windows]
        print(f"perplexity of {name}: {math.exp(torch.cat(losses).mean()):.3f}")

    report("transformers", lambda window: source(torch.tensor([window])).logits[0])
    for name, quantised in (("lowland", False), ("quantised", True)):
        model = Model(source, WINDOW, quantised)
        report(name, lambda window, model=model: model.head.many(model.prefill(window, 0)))


def main() -> None:
    measures = {each.__name__: each for each in (decode, prefix, perplexity)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", help=f"any of {', '.join(measures)}; by default all")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="or 'random', of that shape")
    parser.add_argument("--dtype", choices=["float32", "bfloat16", "float16"], default="float32")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--text", type=argparse.FileType(), help="for perplexity")
    options = parser.parse_args()
    if options.rounds < 1 or not set(options.measures) <= set(measures):
        parser.error(f"expected at least one round, and measures among {', '.join(measures)}")
    source = load_source(options)
    print(f"{options.dtype} on {lowland.device.backing_device()}, {torch.get_num_threads()} threads")
    for name in options.measures or measures:
        measures[name](source, options)


if __name__ == "__main__":
    main()
