from lowland.device.npu.utils import get_cann_version
from lowland.training.combining import get_part_combined_tensor, is_combined_tensor_valid, npu_combine_tensors
from lowland.training.utilities import FlopsCounter, reset_thread_affinity, save_async, set_thread_affinity
