"""Clusters of the store on one machine, and its benchmarks."""
