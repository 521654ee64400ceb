"""Updating parameters by their gradients."""
