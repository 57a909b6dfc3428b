"""Kernels by name, typed, or from files."""
