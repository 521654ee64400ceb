"""Attention for training and for serving, and the paged cache."""
