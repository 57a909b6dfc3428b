"""A module for each picture format: `read(data, max_pixels)` and, for most, `write`."""
