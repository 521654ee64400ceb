"""What Triton ships beside its language: a profiler, number formats and helpers for descriptors."""
