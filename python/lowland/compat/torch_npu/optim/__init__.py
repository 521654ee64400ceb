from lowland.training.optim.adam import NpuFusedAdam, NpuFusedAdamP, NpuFusedAdamW, NpuFusedBertAdam, NpuFusedLamb
from lowland.training.optim.base import NpuFusedOptimizerBase
from lowland.training.optim.classic import NpuFusedAdadelta, NpuFusedRMSprop, NpuFusedRMSpropTF, NpuFusedSGD
