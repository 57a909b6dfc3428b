"""The tuned CPU back end.

`kernels/` holds the Numba code, and is imported only to compile it. The modules here decide which
kernels run on which memory, and need neither Numba nor a compiler once `library` has a cache.
"""
