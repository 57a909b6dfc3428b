"""Matrices as text and as .npy."""
