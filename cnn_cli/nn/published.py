"""Published networks, written in the --arch grammar and laid out as torchvision has them."""

from collections.abc import Callable, Iterable


def _normed(filters: int, size: int = 3, stride: int = 1, groups: int = 1) -> str:
    return f"conv({filters},{size},stride={stride},pad={size // 2},groups={groups},bias=False), bn"


def _plain(*widths: int) -> str:
    return ", ".join(f"conv({width},3,pad=1), relu" for width in widths)


def _basic(width: int, stride: int) -> str:
    return f"{_normed(width, 3, stride)}, relu, {_normed(width)}"


def _bottleneck(width: int, stride: int) -> str:
    narrow = width // 4
    return f"{_normed(narrow, 1)}, relu, {_normed(narrow, 3, stride)}, relu, {_normed(width, 1)}"


_STEM = f"{_normed(64, 7, 2)}, relu, maxpool(3,stride=2,pad=1)"


def _resnet(body: Callable[[int, int], str], stages: dict[int, int]) -> str:
    """He et al. 2015. `stages` maps a width to its count of blocks."""
    channels, layers = 64, [_STEM]
    for stage, (width, blocks) in enumerate(stages.items()):
        for block in range(blocks):
            stride = 2 if stage and not block else 1
            skip = _normed(width, 1, stride) if width != channels else ""
            layers.append(f"res({body(width, stride)}, skip=[{skip}]), relu")
            channels = width
    return ", ".join([*layers, "gap, dense"])


def _googlenet() -> str:
    """Szegedy et al. 2014, with batch norm, 3x3 in place of 5x5, and no side heads."""

    def unit(filters: int, size: int = 1, stride: int = 1) -> str:
        return f"{_normed(filters, size, stride)}(eps=1e-3), relu"

    def inception(*widths: int) -> str:
        direct, narrow, wide, second_narrow, second_wide, pooled = widths
        return f"""concat(
            [{unit(direct)}], [{unit(narrow)}, {unit(wide, 3)}],
            [{unit(second_narrow)}, {unit(second_wide, 3)}],
            [maxpool(3,stride=1,pad=1), {unit(pooled)}])"""

    return f"""
        {unit(64, 7, 2)}, maxpool(3,stride=2,ceil=True),
        {unit(64)}, {unit(192, 3)}, maxpool(3,stride=2,ceil=True),
        {inception(64, 96, 128, 16, 32, 32)}, {inception(128, 128, 192, 32, 96, 64)},
        maxpool(3,stride=2,ceil=True),
        {inception(192, 96, 208, 16, 48, 64)}, {inception(160, 112, 224, 24, 64, 64)},
        {inception(128, 128, 256, 24, 64, 64)}, {inception(112, 144, 288, 32, 64, 64)},
        {inception(256, 160, 320, 32, 128, 128)}, maxpool(2,ceil=True),
        {inception(256, 160, 320, 32, 128, 128)}, {inception(384, 192, 384, 48, 128, 128)},
        gap, dropout(0.2), dense"""


def _densenet121() -> str:
    """Huang et al. 2016. Each layer adds 32 channels, and each transition halves their number."""
    layer = "concat([], [bn, relu, conv(128,1,bias=False), bn, relu, conv(32,3,pad=1,bias=False)])"
    stages = (
        f"repeat({count}, {layer}), bn, relu, conv({halved},1,bias=False), avgpool(2)"
        for count, halved in ((6, 128), (12, 256), (24, 512))
    )
    return f"{_STEM}, {', '.join(stages)}, repeat(16, {layer}), bn, relu, gap, dense"


def _inverted(
    channels: int, wide: int, width: int, size: int, stride: int, activation: str, gate: str = ""
) -> str:
    """An inverted residual: widen, filter each channel, perhaps gate, and narrow to `width`."""
    widen = f"{_normed(wide, 1)}, {activation}," if wide != channels else ""
    body = f"{widen} {_normed(wide, size, stride, wide)}, {activation} {gate}, {_normed(width, 1)}"
    return f"res({body})" if (stride, channels) == (1, width) else body


def _inverted_stages(
    widths: Iterable[int], counts: Iterable[int], sizes: Iterable[int], activation: str, gated: bool
) -> str:
    """The seven stages that MobileNet v2 and EfficientNet-B0 share."""
    channels, blocks, strides = 32, list[str](), (1, 2, 2, 2, 1, 2, 1)
    for width, count, size, stride in zip(widths, counts, sizes, strides, strict=True):
        for each in (stride, *[1] * (count - 1)):
            wide = channels * (6 if blocks else 1)
            gate = f"gate(gap, conv({channels // 4},1), silu, conv({wide},1), sigmoid)" * gated
            blocks.append(_inverted(channels, wide, width, size, each, activation, gate))
            channels = width
    return f"""
        {_normed(32, 3, 2)}, {activation}, {", ".join(blocks)},
        {_normed(1280, 1)}, {activation}, gap, dropout(0.2), dense"""


def _mobilenet_v3_large() -> str:
    """Howard et al. 2019, table 1."""
    # The widened, squeezed and output channels, the filter's size and the stride.
    table = (
        *((16, 0, 16, 3, 1), (64, 0, 24, 3, 2), (72, 0, 24, 3, 1)),
        *((72, 24, 40, 5, 2), (120, 32, 40, 5, 1), (120, 32, 40, 5, 1)),
        *((240, 0, 80, 3, 2), (200, 0, 80, 3, 1), (184, 0, 80, 3, 1), (184, 0, 80, 3, 1)),
        *((480, 120, 112, 3, 1), (672, 168, 112, 3, 1)),
        *((672, 168, 160, 5, 2), (960, 240, 160, 5, 1), (960, 240, 160, 5, 1)),
    )
    channels, blocks = 16, []
    for wide, squeezed, width, size, stride in table:
        activation = "relu" if width <= 40 else "hardswish"
        gate = f"gate(gap, conv({squeezed},1), relu, conv({wide},1), hardsigmoid)" * bool(squeezed)
        blocks.append(_inverted(channels, wide, width, size, stride, activation, gate))
        channels = width
    return f"""
        {_normed(16, 3, 2)}, hardswish, {", ".join(blocks)}, {_normed(960, 1)}, hardswish,
        gap, dense(1280), hardswish, dropout(0.2), dense"""


def _mlp(width: int) -> str:
    return f"ln, conv({4 * width},1), gelu, conv({width},1)"


def _convnext_stage(width: int, count: int) -> str:
    return f"repeat({count}, res(conv({width},7,pad=3,groups={width}), {_mlp(width)}, scale(1e-6)))"


def _unet(width: int, levels: int) -> str:
    """Ronneberger et al. 2015, padded so that the output is as large as the input."""
    pair = _plain(width, width)
    if not levels:
        return pair
    deeper = f"maxpool(2), {_unet(2 * width, levels - 1)}, convt({width},2,stride=2)"
    return f"{pair}, concat([], [{deeper}]), {pair}"


PRESETS = {
    "lenet5": """
        conv(6,5,pad=2), relu, maxpool(2), conv(16,5), relu, maxpool(2),
        flatten, dense(120), relu, dense(84), relu, dense""",
    "alexnet": f"""
        conv(64,11,stride=4,pad=2), relu, maxpool(3,stride=2),
        conv(192,5,pad=2), relu, maxpool(3,stride=2), {_plain(384, 256, 256)}, maxpool(3,stride=2),
        flatten, repeat(2, dropout, dense(4096), relu), dense""",
    "vgg16": f"""
        {_plain(64, 64)}, maxpool(2), {_plain(128, 128)}, maxpool(2),
        {_plain(256, 256, 256)}, maxpool(2), repeat(2, {_plain(512, 512, 512)}, maxpool(2)),
        flatten, repeat(2, dense(4096), relu, dropout), dense""",
    "googlenet": _googlenet(),
    "resnet9": f"""
        {_normed(64)}, relu,
        {_normed(128)}, relu, maxpool(2), res({_basic(128, 1)}, relu),
        {_normed(256)}, relu, maxpool(2),
        {_normed(512)}, relu, maxpool(2), res({_basic(512, 1)}, relu),
        gap, dense""",
    "resnet18": _resnet(_basic, {64: 2, 128: 2, 256: 2, 512: 2}),
    "resnet34": _resnet(_basic, {64: 3, 128: 4, 256: 6, 512: 3}),
    "resnet50": _resnet(_bottleneck, {256: 3, 512: 4, 1024: 6, 2048: 3}),
    "densenet121": _densenet121(),
    "mobilenet_v2": _inverted_stages(
        [16, 24, 32, 64, 96, 160, 320], [1, 2, 3, 4, 3, 3, 1], [3] * 7, "relu6", gated=False
    ),
    "mobilenet_v3_large": _mobilenet_v3_large(),
    "efficientnet_b0": _inverted_stages(
        [16, 24, 40, 80, 112, 192, 320],
        [1, 2, 2, 3, 3, 4, 1],
        [3, 3, 5, 3, 5, 5, 3],
        "silu",
        gated=True,
    ),
    "convnext_tiny": f"""
        conv(96,4,stride=4), ln, {_convnext_stage(96, 3)},
        ln, conv(192,2,stride=2), {_convnext_stage(192, 3)},
        ln, conv(384,2,stride=2), {_convnext_stage(384, 9)},
        ln, conv(768,2,stride=2), {_convnext_stage(768, 3)},
        gap, ln, dense""",
    "dinov2_small": f"""
        conv(384,14,stride=14), tokens,
        repeat(12, res(ln, attention(6), scale), res({_mlp(384)}, scale)),
        ln, token_pool(both), dense""",
    "unet": f"{_unet(64, 4)}, conv(2,1)",
}
