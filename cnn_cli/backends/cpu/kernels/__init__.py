"""Numba kernels, a file a family.

A kernel works on the images that one thread has in hand, through raw pointers. Maps are
channels-last, with `pitch` floats a pixel: the channels, rounded up to whole vectors. The spare
lanes hold finite values that never reach a real one.
"""
