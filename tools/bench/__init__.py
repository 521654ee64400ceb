"""Benchmarks of kernels and models beside their peers."""
