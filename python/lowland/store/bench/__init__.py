"""What `lowland bench store` measures."""
