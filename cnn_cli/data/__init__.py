"""Labelled pictures: found, loaded, cached and split."""
