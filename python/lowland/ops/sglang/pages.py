"""The pages of SGLang's KV cache: handing out their slots, and moving them to and from HiCache's host memory.

A slot is a token's place: its page times the page size, plus its place in the page.
"""

import torch
from torch import Tensor

from lowland.errors import ArgumentError
from lowland.ops.arguments import check_indices, check_range, check_shape
from lowland.ops.declaration import operator

_INDEXER = {"Tensor?": "device_index_k host_index_k device_index_k_scale host_index_k_scale"}


@operator(namespace="sgl_kernel_npu", schema=None, writes="out_indices")
def alloc_extend_indices(
    prefix_lens: Tensor,
    seq_lens: Tensor,
    last_loc: Tensor,
    free_pages: Tensor,
    page_size: int,
    out_indices: Tensor,
    max_num_extend_tokens: int,
    *,
    num_new_pages: int | None = None,
) -> None:
    """The slots of each sequence's new tokens: first the rest of its last page, and then the next free pages."""
    prefixes, lengths = prefix_lens.long(), seq_lens.long()
    counts, old_pages = lengths - prefixes, -(-prefixes // page_size)
    new_pages = -(-lengths // page_size) - old_pages
    check_shape("out_indices", out_indices, int(counts.sum()))
    if (needed := int(new_pages.sum())) > len(free_pages):
        raise ArgumentError(f"the sequences need {needed} new pages, and {len(free_pages)} are free")
    sequence = torch.repeat_interleave(counts)
    step = torch.arange(len(sequence), device=sequence.device) - (counts.cumsum(0) - counts)[sequence]
    position = prefixes[sequence] + step
    page = position // page_size - old_pages[sequence]  # among the sequence's new pages; -1 is its last old one
    slots, is_new = last_loc[sequence] + 1 + step, page >= 0
    pages = free_pages[((new_pages.cumsum(0) - new_pages)[sequence] + page)[is_new]]
    slots[is_new] = pages * page_size + position[is_new] % page_size
    out_indices.copy_(slots)


@operator(namespace="sgl_kernel_npu", schema=None)
def register_acl_host_memory(tensor: Tensor) -> None:
    """A card must map host memory before its kernels can reach it. The copies here reach any."""
    if not tensor.is_cpu:
        raise ArgumentError(f"the tensor is on {tensor.device}; expected host memory")


def _pages(name: str, slots: Tensor, page_size: int, count: int, where: torch.device) -> Tensor:
    check_indices(name, slots, 1)
    if len(slots) % page_size:
        raise ArgumentError(f"{name} has {len(slots)} slots; expected whole pages of {page_size}")
    check_range(name, slots, 0, count * page_size)
    return (slots[::page_size] // page_size).to(where)


def _page_pairs(
    device_indices: Tensor, host_indices: Tensor, device: Tensor, host: Tensor, page_size: int
) -> tuple[Tensor, Tensor]:
    """`device` is layer, page, slot, head, depth. `host` has its pages before its layers."""
    check_shape("host_indices", host_indices, len(device_indices))
    return (
        _pages("device_indices", device_indices, page_size, device.shape[1], device.device),
        _pages("host_indices", host_indices, page_size, host.shape[0], host.device),
    )


@operator(namespace="sgl_kernel_npu", schema=None, writes="device_k device_v", unbuilt=_INDEXER)
def transfer_kv_per_layer_kv_split_pf_lf(
    device_indices: Tensor,
    host_indices: Tensor,
    device_k: Tensor,
    host_k: Tensor,
    device_v: Tensor,
    host_v: Tensor,
    *,
    page_size: int = 128,
    device_layer_id: int,
    host_layer_id: int,
) -> None:
    """Copies pages of one layer from the host to the device."""
    device_pages, host_pages = _page_pairs(device_indices, host_indices, device_k, host_k, page_size)
    for device, host in ((device_k, host_k), (device_v, host_v)):
        device[device_layer_id, device_pages] = host[host_pages, host_layer_id].to(device.device)


@operator(namespace="sgl_kernel_npu", schema=None, writes="host_k host_v", unbuilt=_INDEXER)
def transfer_kv_all_layer_kv_split_lf_pf(
    device_indices: Tensor,
    host_indices: Tensor,
    device_k: Tensor,
    host_k: Tensor,
    device_v: Tensor,
    host_v: Tensor,
    *,
    page_size: int = 128,
    host_layer_start: int = 0,
) -> None:
    """Copies pages of every layer from the device to the host."""
    device_pages, host_pages = _page_pairs(device_indices, host_indices, device_k, host_k, page_size)
    layers = slice(host_layer_start, host_layer_start + len(device_k))
    for device, host in ((device_k, host_k), (device_v, host_v)):
        host[host_pages, layers] = device[:, device_pages].transpose(0, 1).to(host.device)
