def rebuild_npu_tensor(*arguments):
    raise NotImplementedError("sharing a tensor through an Ascend IPC handle is not built in lowland")
