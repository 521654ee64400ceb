"""What the `triton` package offers to host code, apart from compiling and launching."""
