"""From floats to codes of 8 or 4 bits."""
