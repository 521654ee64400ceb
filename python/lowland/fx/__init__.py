"""Ascend's back ends of `torch.compile`: `npu`, `npugraph_ex` and `npugraphs`. They generate no code."""
