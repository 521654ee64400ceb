"""Mixture of experts: choosing them, sending them tokens, and summing their results."""
