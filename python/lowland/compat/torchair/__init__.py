"""lowland under the name of one of Huawei's back ends of torch.compile."""

import torch_npu as _torch_npu

from lowland.fx.backends import compile_fx as compile_fx
from lowland.fx.backends import get_npu_backend as get_npu_backend
from lowland.fx.config import CompilerConfig as CompilerConfig
from lowland.fx.patterns import register_replacement as register_replacement
from torchair import inference as inference
from torchair import scope as scope
