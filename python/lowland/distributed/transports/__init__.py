"""What moves a group's data: shared memory on one host, Gloo between hosts, and NCCL between GPUs."""
