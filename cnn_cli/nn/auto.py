"""The network that `--arch auto` means for an input of a given size."""

from cnn_cli.graph.tensors import Shape

_POOL = ", maxpool(2)"


def is_small_grey(shape: Shape) -> bool:
    """Small grey pictures are often handwriting, and are quick to learn."""
    return shape.channels == 1 and max(shape.extent) <= 40


def auto_architecture(shape: Shape, patient: bool = False, pads_odd_sides: bool = True) -> str:
    """A `patient` user has asked for a long run, which a larger network repays.

    The runs that left checkpoints of format 1 were without `pads_odd_sides`.
    """
    if is_small_grey(shape) and min(shape.extent) >= 16:
        if patient:
            return (
                f"{_block(32)}, maxpool(2), {_block(48, pad=0)}, {_block(48)}, maxpool(2), "
                "flatten, dropout(0.3), dense(128), bn, relu, dense"
            )
        # Pooling drops an odd side's last output, which alone would see the last row or column.
        pad = int(pads_odd_sides and any(it % 2 for it in shape.extent))
        return (
            f"{_block(16, size=5, pad=pad)}, maxpool(2), {_block(32)}, maxpool(2), "
            f"{_block(64, pad=0)}, flatten, dense(128), bn, relu, dense"
        )
    height, width = shape.extent
    layers = list[str]()
    # A strided stem brings a large picture down to the size that the rest is laid out for.
    while min(height, width) > 48:
        layers.append(_block(32 if layers else 16, stride=2))
        height, width = -(-height // 2), -(-width // 2)
    for stage in _PATIENT_STAGES if patient else _QUICK_STAGES:
        if min(height, width) >= 8:
            height, width = height // 2, width // 2
        else:
            stage = stage.replace(_POOL, "")
        layers.append(stage)
    if patient:
        return ", ".join([*layers, _residual(128), "gap, dense"])
    return ", ".join([*layers, _block(192), _block(192), f"maxpool(({height},{width})), dense"])


def _block(filters: int, size: int = 3, stride: int = 1, pad: int = 1) -> str:
    return f"conv({filters},{size},stride={stride},pad={pad},bias=False), bn, relu"


def _residual(filters: int) -> str:
    return f"res({_block(filters)}, {_block(filters)})"


# Pooling early leaves time for more epochs, which a short run needs most.
_QUICK_STAGES = (
    f"conv(48,3,pad=1,bias=False){_POOL}, bn, relu",
    f"{_block(64)}{_POOL}",
    f"{_block(128)}, {_block(128)}{_POOL}",
)
_PATIENT_STAGES = (
    f"{_block(32)}, {_block(64)}{_POOL}",
    f"{_residual(64)}, {_block(128)}{_POOL}",
    f"{_block(128)}{_POOL}",
)
