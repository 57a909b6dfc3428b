"""Checking an install."""
