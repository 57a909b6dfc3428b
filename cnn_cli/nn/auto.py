"""The network that `--arch auto` means for an input of a given size."""

from cnn_cli.nn.ops import Shape


def is_small_grey(shape: Shape) -> bool:
    """Such pictures may be writing, and are quick to learn."""
    return shape.channels == 1 and max(shape.extent) <= 40


def auto_architecture(shape: Shape, patient: bool = False) -> str:
    """A `patient` user has asked for a long run, which a larger network repays."""
    if is_small_grey(shape) and min(shape.extent) >= 16:
        if patient:
            return (
                f"{_block(32)}, maxpool(2), {_block(48, pad=0)}, {_block(48)}, maxpool(2), "
                "flatten, dropout(0.3), dense(128), bn, relu, dense"
            )
        return (
            f"{_block(16, size=5, pad=0)}, maxpool(2), {_block(32)}, maxpool(2), "
            f"{_block(64, pad=0)}, flatten, dense(128), bn, relu, dense"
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


def _block(filters: int, size: int = 3, stride: int = 1, pad: int = 1) -> str:
    return f"conv({filters},{size},stride={stride},pad={pad},bias=False), bn, relu"
