import torch_npu as _torch_npu


def npu_paged_cache_load(
    key_cache, value_cache, block_table, context_lens, *, key, value, seq_starts=None, cumsum=False
):
    """The older name of `npu_gather_pa_kv_cache`."""
    _torch_npu.npu_gather_pa_kv_cache(
        key_cache, value_cache, block_table, context_lens, key, value, seq_offset=seq_starts, is_seq_lens_cumsum=cumsum
    )
    return key, value
