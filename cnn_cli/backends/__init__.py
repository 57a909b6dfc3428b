"""The back ends, which run a graph: the NumPy reference, and tuned CPU and GPU kernels."""
