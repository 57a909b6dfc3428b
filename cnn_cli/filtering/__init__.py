"""Convolving and pooling pictures, arrays and text matrices."""
