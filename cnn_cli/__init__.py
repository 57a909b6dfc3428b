"""Image filtering and small convolutional networks for the command line."""

__version__ = "0.1.0.dev0"
