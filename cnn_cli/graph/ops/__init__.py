"""The ops, a file a family. Importing one enters it in OPS."""

from cnn_cli.graph.ops import (  # noqa: F401
    activations,
    attention,
    branches,
    dropout,
    linear,
    normalization,
    pooling,
    resampling,
)
from cnn_cli.graph.ops.base import OPS, Array, Context, Op

__all__ = ["OPS", "Array", "Context", "Op"]
