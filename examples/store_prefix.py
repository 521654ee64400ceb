"""Reuse the KV cache of a prompt's prefix: lowland run examples/store_prefix.py"""

import hashlib

import torch

from lowland.store import Store

BLOCK_TOKENS = 16
BLOCK_SHAPE = (2, BLOCK_TOKENS, 8, 64)  # K and V, tokens, heads, channels


def block_keys(tokens: list[int]) -> list[str]:
    """A block's key covers every token before it too, since its values depend on them."""
    digest, keys = hashlib.sha256(b"example-model"), []
    for end in range(BLOCK_TOKENS, len(tokens) + 1, BLOCK_TOKENS):
        digest.update(repr(tokens[end - BLOCK_TOKENS : end]).encode())
        keys.append(digest.hexdigest())
    return keys


def compute_block(key: str) -> torch.Tensor:
    return torch.randn(BLOCK_SHAPE, generator=torch.Generator().manual_seed(int(key[:8], 16))).bfloat16()


def prefill(store: Store, tokens: list[int]) -> torch.Tensor:
    keys = block_keys(tokens)
    cache = torch.empty(len(keys), *BLOCK_SHAPE, dtype=torch.bfloat16)
    length = store.longest_prefix(keys)
    found = store.get_many_into(keys[:length], cache[:length])
    reused = [*found, False].index(False)  # a block may have been evicted since we asked
    for index in range(reused, len(keys)):
        cache[index] = compute_block(keys[index])
    store.put_many(keys[reused:], cache[reused:])
    print(f"reused {reused} of {len(keys)} blocks")
    return cache


if __name__ == "__main__":
    system_prompt = list(range(96))
    with Store() as store:
        for question in ([7] * 32, [9] * 48):
            expected = torch.stack([compute_block(key) for key in block_keys(system_prompt + question)])
            assert torch.equal(prefill(store, system_prompt + question), expected)
