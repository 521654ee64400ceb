"""Operators on DTensors."""
