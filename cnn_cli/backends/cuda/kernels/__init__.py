"""Triton kernels, a file a family.

Maps are channels-last with PITCH values a pixel: the channels, rounded up to 16 bytes of bfloat16.
Everything that is not an array is a compile-time constant, so that index arithmetic is cheap.
"""
