from torch.distributed import _make_nccl_premul_sum as _make_hccl_premul_sum
from torch.distributed import is_available

from lowland.distributed import all_gather_into_tensor_uneven, is_hccl_available, reduce_scatter_tensor_uneven
from lowland.distributed import is_hccl_available as _is_support_hccl_comm_name

__all__ = [
    "_is_support_hccl_comm_name",
    "_make_hccl_premul_sum",
    "all_gather_into_tensor_uneven",
    "is_available",
    "is_hccl_available",
    "reduce_scatter_tensor_uneven",
]
