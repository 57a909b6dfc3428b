"""Image filtering and small convolutional networks, for the command line and for notebooks."""

__version__ = "1.0.0"
__all__ = ["CnnError", "convolve", "load", "output_shape", "pool", "train"]


def __getattr__(name: str) -> object:
    """The API is imported only when it is first used, since it loads NumPy."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module("cnn_cli.api"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
