import pytest
import torch.distributed as dist


@pytest.fixture(scope="module")
def lone_rank():
    dist.init_process_group("hccl", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()
