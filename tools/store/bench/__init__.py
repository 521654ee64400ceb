"""What `python -m tools.store.bench` measures."""
