"""What develops and measures lowland, and is not installed. Run each from the root of a clone."""
