"""The operators that vllm-ascend builds from Ascend C, as torch.ops._C_ascend.NAME."""
