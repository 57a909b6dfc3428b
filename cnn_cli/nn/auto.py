"""The network that `--arch auto` means for an input of a given size."""

from cnn_cli.nn.ops import Shape


def is_small_grey(shape: Shape) -> bool:
    """Such pictures may be writing, and are quick to learn."""
    return shape.channels == 1 and max(shape.extent) <= 40


def auto_architecture(shape: Shape) -> str:
    if is_small_grey(shape) and min(shape.extent) >= 16:
        return (
            "conv(16,5,bias=False), bn, relu, maxpool(2), "
            f"{_block(32)}, {_block(48)}, maxpool(2), flatten, dense(128), bn, relu, dense"
        )
    side, layers = min(shape.extent), list[str]()
    # A strided stem brings a large picture down to the size that the rest is laid out for.
    while side > 48:
        layers.append(_block(32 if layers else 16, stride=2))
        side = -(-side // 2)
    layers.append(_block(32))
    for width, residual in ((64, True), (128, False), (128, True)):
        layers.append(_block(width))
        if side >= 8:
            layers.append("maxpool(2)")
            side //= 2
        if residual:
            layers.append(f"res({_block(width)}, {_block(width)})")
    return ", ".join([*layers, "gap, dense"])


def _block(filters: int, stride: int = 1) -> str:
    return f"conv({filters},3,stride={stride},pad=1,bias=False), bn, relu"
