"""Operators that span the ranks of an hccl group."""
