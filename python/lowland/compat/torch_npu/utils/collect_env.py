from torch.utils.collect_env import get_env_info, get_pretty_env_info, main

from lowland.device.npu.utils import get_cann_version

if __name__ == "__main__":
    main()
