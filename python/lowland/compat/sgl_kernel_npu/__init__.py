"""lowland under the name of SGLang's kernels for Ascend."""

import pkgutil as _pkgutil

import torch_npu as _torch_npu

from lowland.ops.sglang.families import publish as _publish

__path__ = _pkgutil.extend_path(__path__, __name__)  # the Triton kernels of an installed copy stay importable
_publish()
