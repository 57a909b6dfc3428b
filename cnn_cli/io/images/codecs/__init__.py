"""A module for each picture format: `read(stored, max_pixels)` and, for most, `write`."""
