import torch_npu as _torch_npu

import lowland.ops.library as _library

globals().update(_library.register("fla_npu", ["linear.convolution", "linear.fla"]))


def _not_built(name):
    def refuse(*arguments, **keywords):
        raise NotImplementedError(f"the operator fla_npu.ops.ascendc.{name} is not built in lowland")

    return refuse


# vllm-ascend imports these for every model.
chunk_kda_fwd, recurrent_kda = map(_not_built, ("chunk_kda_fwd", "recurrent_kda"))
