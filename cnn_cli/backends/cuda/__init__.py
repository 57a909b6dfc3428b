"""The tuned GPU back end: Triton kernels over CuPy arrays, replayed as a CUDA graph.

`kernels/` is imported only to compile it. The modules here decide what is launched, and need no
Triton once the cache holds a network's kernels.
"""
