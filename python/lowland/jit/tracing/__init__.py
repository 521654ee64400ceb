"""Walks a kernel's syntax, and calls the language's functions to build its IR."""
