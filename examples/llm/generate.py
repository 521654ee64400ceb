"""Serve a Llama-style model with Ascend's stack: Triton kernels, torch_npu, hccl and MemCache.

    lowland run examples/llm/generate.py --prompt "Why is the sky blue?" --ranks 2 --check

Run it again within half an hour, and it finds the prompt's KV cache in the store.
"""

import argparse
import hashlib
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import memcache_hybrid
import torch
import torch.distributed as dist
import torch_npu
import transformers
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cann import libdevice

PAGE = 16  # tokens in a page of the KV cache, and in a value of the store

# ---- Decoding reads every weight once for each token, so its kernels do all else on the way. ----


@triton.jit
def dot_rows(x, weights, scales, rows, inside):
    width: tl.constexpr = x.shape[0]
    tile = tl.load(weights + rows[:, None] * width + tl.arange(0, width)[None, :], inside[:, None], 0)
    sums = tl.sum(tile.to(tl.float32) * x[None, :], 1)
    return sums if scales is None else sums * tl.load(scales + rows, inside)


@triton.jit
def project(out, x, weights, scales, gain, epsilon, count, WIDTH: tl.constexpr, GATED: tl.constexpr, ADD: tl.constexpr):
    """out = weights @ x, for 32 rows and one token. With `gain`, x is normalised first. GATED is SwiGLU; ADD is +=."""
    x, out = x + tl.program_id(0) * WIDTH, out + tl.program_id(0) * count
    vector = tl.load(x + tl.arange(0, WIDTH)).to(tl.float32)
    if gain is not None:
        vector *= tl.rsqrt(tl.sum(vector * vector, 0) / WIDTH + epsilon) * tl.load(gain + tl.arange(0, WIDTH))
    if scales is not None:  # as npu_dynamic_quant does
        step = tl.maximum(tl.max(tl.abs(vector), 0) / 127, 1e-30)
        vector = libdevice.rint(vector / step) * step
    rows = tl.program_id(1).to(tl.int64) * 32 + tl.arange(0, 32)
    inside = rows < count
    result = dot_rows(vector, weights, scales, rows, inside)
    if GATED:
        result *= tl.sigmoid(result) * dot_rows(vector, weights, scales, rows + count, inside)
    if ADD:
        result += tl.load(out + rows, inside)
    tl.store(out + rows, result, inside)


@triton.jit
def rotated(head, cos, sin, position, DEPTH: tl.constexpr):
    at, cos, sin = tl.arange(0, DEPTH), cos + position * DEPTH, sin + position * DEPTH
    partner = tl.load(head + (at + DEPTH // 2) % DEPTH).to(tl.float32)
    turned = tl.where(at < DEPTH // 2, -partner, partner)
    return tl.load(head + at).to(tl.float32) * tl.load(cos + at) + turned * tl.load(sin + at)


@triton.jit(do_not_specialize=["first"])
def attend(
    out, qkv, cos, sin, keys, values, table, first, page_stride,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, DEPTH: tl.constexpr, PAGE: tl.constexpr,
):  # fmt: skip
    """One head of one new token: rotate it, add its key and value to the paged cache, and attend."""
    head, new, at = tl.program_id(0), tl.program_id(1), tl.arange(0, DEPTH)
    kv_head, width, position = head // (HEADS // KV_HEADS), (HEADS + 2 * KV_HEADS) * DEPTH, first + new
    query = rotated(qkv + new * width + head * DEPTH, cos, sin, position, DEPTH) * DEPTH**-0.5
    # Programs that need the same key each store it, so none has to wait for another.
    for place in range(first, position + 1):
        key = qkv + (place - first) * width + (HEADS + kv_head) * DEPTH
        slot = tl.load(table + place // PAGE) * page_stride + (place % PAGE * KV_HEADS + kv_head) * DEPTH + at
        tl.store(keys + slot, rotated(key, cos, sin, place, DEPTH))
        tl.store(values + slot, tl.load(key + KV_HEADS * DEPTH + at))
    tl.debug_barrier()

    peak, total, mixed = float("-inf"), 0.0, tl.zeros((DEPTH,), tl.float32)
    for start in range(0, position + 1, 64):
        token = start + tl.arange(0, 64)
        seen = token <= position
        rows = tl.load(table + token // PAGE, seen, 0) * page_stride + (token % PAGE * KV_HEADS + kv_head) * DEPTH
        slots = rows[:, None] + at[None, :]
        scores = tl.sum(tl.load(keys + slots, seen[:, None], 0) * query[None, :], 1)
        scores = tl.where(seen, scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 0))
        weights, fade = tl.exp(scores - new_peak), tl.exp(peak - new_peak)
        mixed = mixed * fade + tl.sum(tl.load(values + slots, seen[:, None], 0) * weights[:, None], 0)
        peak, total = new_peak, total * fade + tl.sum(weights, 0)
    tl.store(out + (new * HEADS + head) * DEPTH + at, mixed / total)


# ---- The model: this rank's share of the heads, of the MLP and of the vocabulary. ----


class Linear:
    """A matrix, in int8 if quantised, and the RMS norm before it, if there is one."""

    def __init__(self, weights: Tensor, quantised: bool, norm: Any = None) -> None:
        self.weights, self.scales, self.width = weights.contiguous().npu(), None, weights.shape[1]
        self.gain, self.epsilon = (norm.weight.npu(), norm.variance_epsilon) if norm else (None, 0.0)
        if quantised:
            self.weights, self.scales = torch_npu.npu_dynamic_quant(self.weights)

    def many(self, x: Tensor) -> Tensor:
        if self.gain is not None:
            x, _ = torch_npu.npu_rms_norm(x, self.gain, self.epsilon)
        if self.scales is None:
            return x @ self.weights.T
        codes, steps = torch_npu.npu_dynamic_quant(x)
        return torch_npu.npu_quant_matmul(
            codes, self.weights.T, self.scales, pertoken_scale=steps, output_dtype=x.dtype
        )

    def few(self, out: Tensor, x: Tensor, gated: bool = False, add: bool = False) -> None:
        tokens, count = out.shape
        launch = project[(tokens, (count + 31) // 32)]
        launch(out, x, self.weights, self.scales, self.gain, self.epsilon, count, self.width, gated, add)


class Layer(NamedTuple):
    qkv: Linear
    out: Linear
    gate_up: Linear
    down: Linear
    keys: Tensor  # page, slot, head, depth
    values: Tensor


class Model:
    def __init__(self, source: Any, max_tokens: int, quantised: bool = False) -> None:
        config, llama, dtype = source.config, source.model, source.dtype
        self.rank, self.ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        self.depth = llama.layers[0].self_attn.head_dim
        # With more ranks than KV heads, each query head gets a copy of its KV head.
        copies = (
            1 if self.ranks <= config.num_key_value_heads else config.num_attention_heads // config.num_key_value_heads
        )
        groups = config.num_key_value_heads * copies
        self.kv_heads = len(self.share(torch.arange(groups), groups))
        self.heads = self.kv_heads * config.num_attention_heads // groups

        pages = triton.cdiv(max_tokens, PAGE)
        # A page holds all the layers, so that it moves to and from the store in one piece.
        self.cache = torch.zeros(
            pages, len(llama.layers), 2, PAGE, self.kv_heads, self.depth, dtype=dtype, device="npu"
        )
        self.table = torch.randperm(pages).npu()  # in a busy server, a sequence's pages lie anywhere
        self.layers = []
        for layer, (keys, values) in zip(llama.layers, self.cache.movedim(0, 2), strict=True):
            heads, mlp = layer.self_attn, layer.mlp
            k, v = (
                each.weight.unflatten(0, (-1, self.depth)).repeat_interleave(copies, 0).flatten(0, 1)
                for each in (heads.k_proj, heads.v_proj)
            )
            qkv = torch.cat([self.share(each, groups) for each in (heads.q_proj.weight, k, v)])
            gate_up = torch.cat([self.share(each.weight) for each in (mlp.gate_proj, mlp.up_proj)])
            linears = (
                Linear(qkv, quantised, layer.input_layernorm),
                Linear(self.share(heads.o_proj.weight.T, groups).T, quantised),
                Linear(gate_up, quantised, layer.post_attention_layernorm),
                Linear(self.share(mlp.down_proj.weight.T).T, quantised),
            )
            self.layers.append(Layer(*linears, keys, values))
        self.embedding = llama.embed_tokens.weight.npu()
        self.head = Linear(self.share(source.lm_head.weight), quantised, llama.norm)
        self.cos, self.sin = (
            each[0].npu() for each in llama.rotary_emb(torch.empty(0), torch.arange(pages * PAGE)[None])
        )
        self.triangle = torch.ones(2048, 2048, dtype=torch.bool, device="npu").triu(1)

    def share(self, matrix: Tensor, groups: int | None = None) -> Tensor:
        """This rank's rows, in whole groups."""
        return matrix.unflatten(0, (groups or len(matrix), -1)).tensor_split(self.ranks)[self.rank].flatten(0, 1)

    def summed(self, part: Tensor) -> Tensor:
        if self.ranks > 1:
            dist.all_reduce(part)
        return part

    def prefill(self, tokens: list[int], start: int) -> Tensor:
        """Runs the tokens that follow `start` cached ones, with torch_npu's operators. Returns their hidden states."""
        count, stop = len(tokens), start + len(tokens)
        positions = torch.arange(start, stop, device="npu")
        slots = self.table[positions // PAGE] * PAGE + positions % PAGE
        cos, sin = self.cos[start:stop, None], self.sin[start:stop, None]
        hidden = self.embedding[torch.tensor(tokens, device="npu")]
        for layer in self.layers:
            qkv = layer.qkv.many(hidden).view(count, -1, self.depth)
            query, key, value = qkv.split([self.heads, self.kv_heads, self.kv_heads], 1)
            query, key = torch_npu.npu_apply_rotary_pos_emb(query, key, cos, sin, "TND")
            torch_npu.npu_scatter_pa_kv_cache(key, value, layer.keys, layer.values, slots, cache_mode="Norm")
            mixed, _ = torch_npu.npu_fused_infer_attention_score(
                query, layer.keys.flatten(2), layer.values.flatten(2), input_layout="TND",
                num_heads=self.heads, num_key_value_heads=self.kv_heads, scale=self.depth**-0.5,
                actual_seq_lengths=[count], actual_seq_lengths_kv=[stop], atten_mask=self.triangle, sparse_mode=3,
                block_table=self.table[None].int(), block_size=PAGE,
            )  # fmt: skip
            hidden += self.summed(layer.out.many(mixed.flatten(1)))
            hidden += self.summed(layer.down.many(torch_npu.npu_swiglu(layer.gate_up.many(hidden))))
        return hidden

    def decode(self, tokens: list[int], start: int) -> Tensor:
        """The same for up to a page of tokens, with five kernels a layer."""
        hidden, count = torch.stack([self.embedding[token] for token in tokens]), len(tokens)
        widths = (self.heads + 2 * self.kv_heads) * self.depth, self.heads * self.depth, self.layers[0].down.width
        qkv, mixed, gated = (hidden.new_empty(count, width) for width in widths)
        geometry = start, self.cache.stride(0), self.heads, self.kv_heads, self.depth, PAGE
        for layer in self.layers:
            layer.qkv.few(qkv, hidden)
            attend[(self.heads, count)](mixed, qkv, self.cos, self.sin, layer.keys, layer.values, self.table, *geometry)
            layer.out.few(hidden, mixed, add=self.rank == 0)  # one rank brings the residual to the sum
            layer.gate_up.few(gated, self.summed(hidden), gated=True)
            layer.down.few(hidden, gated, add=self.rank == 0)
            self.summed(hidden)
        return hidden

    def choose(self, hidden: Tensor) -> int:
        """The likeliest token after the last."""
        logits = hidden.new_zeros(len(self.embedding))
        self.head.few(self.share(logits)[None], hidden[-1])
        return int(self.summed(logits).argmax())


# ---- The prefix cache: whole pages of a prompt, under keys that name all that their values depend on. ----


class Prefixes:
    def __init__(self, model: Model, source: Any) -> None:
        self.model, self.reused, self.store = model, 0, memcache_hybrid.DistributedObjectStore()
        if self.store.init(torch.npu.current_device(), lasting=True) != 0:  # the keys name the weights
            raise RuntimeError("the store did not start")
        settings = "pages 1", source.config.to_json_string(), model.rank, model.ranks, model.head.weights.dtype
        self.identity = hashlib.sha256(repr(settings).encode())
        for weight in source.parameters():
            self.identity.update(weight.contiguous().view(torch.uint8).numpy())

    def pages(self, tokens: list[int]) -> tuple[list[str], list[int], list[int]]:
        """The key, address and size of each."""
        digest, keys, size = self.identity.copy(), [], self.model.cache[0].nbytes
        for stop in range(PAGE, len(tokens) + 1, PAGE):
            digest.update(repr(tokens[stop - PAGE : stop]).encode())
            keys.append(digest.hexdigest())
        addresses = [self.model.cache.data_ptr() + page * size for page in self.model.table[: len(keys)].tolist()]
        return keys, addresses, [size] * len(keys)

    def load(self, tokens: list[int]) -> int:
        """Fills the cache with the stored pages. Returns how many tokens every rank found."""
        keys, addresses, sizes = self.pages(tokens)
        failures = self.store.batch_get_into(keys, addresses, sizes, memcache_hybrid.G2L) if keys else []
        found = torch.tensor([[*map(bool, failures), True].index(True)], device="npu")
        if self.model.ranks > 1:
            dist.all_reduce(found, dist.ReduceOp.MIN)
        self.reused = int(found) * PAGE
        return self.reused

    def save(self, tokens: list[int]) -> None:
        if len(tokens) >= PAGE:
            self.store.batch_put_from(*self.pages(tokens), memcache_hybrid.L2G)


def generate(model: Model, prefixes: Prefixes | None, prompt: list[int], count: int) -> Iterator[int]:
    """The `count` likeliest tokens, one after another."""
    reused = prefixes.load(prompt[:-1]) if prefixes else 0  # the last token must run, to give the next
    run = model.decode if len(prompt) - reused <= PAGE else model.prefill
    token = model.choose(run(prompt[reused:], reused))
    yield token
    if prefixes:
        prefixes.save(prompt)
    for position in range(len(prompt), len(prompt) + count - 1):
        token = model.choose(model.decode([token], position))
        yield token


def warm_up(model: Model) -> None:
    """Compiles the kernels, as a server does before its first request."""
    for length in (1, PAGE + 1, 2 * PAGE):
        list(generate(model, None, [0] * length, 2))


# ---- The program ----


def load(name: str, dtype: str = "float32") -> Any:
    transformers.logging.disable_progress_bar()
    source = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=getattr(torch, dtype))
    source.generation_config = transformers.GenerationConfig()  # greedy, and past the end of text
    return source.requires_grad_(False)


def serve(rank: int, options: argparse.Namespace, prompt: list[int], meeting: str) -> None:
    torch.npu.set_device(rank % torch.npu.device_count())
    if options.ranks > 1:
        torch.set_num_threads(max(1, torch.get_num_threads() // options.ranks))
        dist.init_process_group("hccl", init_method=f"file://{meeting}/ranks", world_size=options.ranks, rank=rank)
    tokenizer, source = transformers.AutoTokenizer.from_pretrained(options.model), load(options.model, options.dtype)
    model = Model(source, len(prompt) + options.tokens + 2 * PAGE, options.quantised)
    prefixes = Prefixes(model, source)
    warm_up(model)

    streamer, tokens, times = transformers.TextStreamer(tokenizer, skip_special_tokens=True), [], [time.perf_counter()]
    for token in generate(model, prefixes, prompt, options.tokens):
        tokens.append(token)
        times.append(time.perf_counter())
        if rank == 0:
            streamer.put(torch.tensor([token]))
        if token == tokenizer.eos_token_id and not options.check:
            break
    if options.ranks > 1:
        dist.destroy_process_group()
    if rank > 0:
        return
    streamer.end()
    print(f"time to first token: {1000 * (times[1] - times[0]):.1f} ms")
    print(f"tokens a second: {(len(tokens) - 1) / (times[-1] - times[1] or 1):.1f}")
    print(f"tokens reused: {prefixes.reused} of {len(prompt)}")
    if options.check:
        expected = source.generate(torch.tensor([prompt]), max_new_tokens=options.tokens)[0, len(prompt) :].tolist()
        same = [*map(int.__eq__, tokens, expected), False].index(False)
        if same < options.tokens:
            sys.exit(f"check: token {same + 1} differs from that of transformers")
        print(f"check: all {same} tokens are those of transformers")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub name or a folder")
    parser.add_argument("--prompt", default="Explain, step by step, how a rainbow forms after a storm.")
    parser.add_argument("--tokens", type=int, default=64, help="the most to generate")
    parser.add_argument("--ranks", type=int, default=1, help="processes that share the model")
    parser.add_argument("--dtype", choices=["float32", "bfloat16", "float16"], default="float32")
    parser.add_argument("--quantised", action="store_true", help="int8 weights and activations")
    parser.add_argument("--check", action="store_true", help="exit 1 unless transformers gives the same tokens")
    options = parser.parse_args()

    try:
        config = transformers.AutoConfig.from_pretrained(options.model)
        tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    except (OSError, ValueError) as error:
        parser.error(f"cannot load {options.model}: {error}")
    if config.model_type != "llama" or config.attention_bias or config.mlp_bias or config.hidden_act != "silu":
        parser.error(f"{options.model} is not a Llama with SiLU and no biases")
    if config.rope_parameters["rope_type"] in ("dynamic", "longrope"):
        parser.error(
            f"the rotary angles of {options.model} change as the text grows, which this program does not follow"
        )
    if tokenizer.chat_template:
        chat = [{"role": "user", "content": options.prompt}]
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=True)["input_ids"]
    else:
        prompt = tokenizer.encode(options.prompt)
    if not 1 <= options.ranks <= config.num_attention_heads:
        parser.error(f"--ranks must be 1 to {config.num_attention_heads}, the number of heads")
    if not prompt or not 1 <= options.tokens <= config.max_position_embeddings - len(prompt):
        parser.error(f"the prompt and --tokens must each be at least 1, and {config.max_position_embeddings} together")

    if options.ranks == 1:
        return serve(0, options, prompt, "")
    with tempfile.TemporaryDirectory() as meeting:
        try:
            torch.multiprocessing.spawn(serve, (options, prompt, meeting), options.ranks)
        except torch.multiprocessing.ProcessExitedException as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
