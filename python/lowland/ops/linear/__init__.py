"""Linear attention, and the short convolution that comes before it."""
