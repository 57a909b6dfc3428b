"""A module for each picture format: `read(file, max_pixels)` and, for most, `write`."""
