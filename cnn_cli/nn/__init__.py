"""The --arch language: layers, their grammar and presets. Standard library only."""
