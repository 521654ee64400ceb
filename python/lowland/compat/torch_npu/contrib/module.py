from torch.nn import Mish, SiLU
from torch.nn import SiLU as Swish

from lowland.training.layers import LabelSmoothingCrossEntropy, NpuDropPath
