"""Taking a batch from the data set, and handing back its logits."""

from typing import Any

from numba import float32

from cnn_cli.backends.cpu.kernels.registry import Bytes, Floats, Ints, kernel


def _define(name: str, pixel_type: Any) -> None:
    def load_images(
        source: pixel_type,
        order: Ints,
        warps: Floats,
        warped: bool,
        gain: Floats,
        offset: Floats,
        cursor: Ints,
        batch: int,
        first_image: int,
        images: int,
        y: Floats,
        height: int,
        width: int,
        channels: int,
        pitch: int,
    ) -> None:
        pixels = height * width
        for image in range(images):
            sample = cursor[0] * batch + first_image + image
            origin, target = order[sample] * pixels * channels, image * pixels * pitch
            if not warped:
                for channel in range(channels):
                    scale, shift = gain[channel], offset[channel]
                    for pixel in range(pixels):
                        value = float32(source[origin + pixel * channels + channel])
                        y[target + pixel * pitch + channel] = value * scale + shift
                continue
            at = 6 * sample
            for row in range(height):
                down = warps[at] * float32(row) + warps[at + 2]
                across = warps[at + 3] * float32(row) + warps[at + 5]
                for column in range(width):
                    v = down + warps[at + 1] * float32(column)
                    u = across + warps[at + 4] * float32(column)
                    v = min(max(v, float32(0)), float32(height - 1))
                    u = min(max(u, float32(0)), float32(width - 1))
                    top, left = int(v), int(u)
                    lower, righter = v - float32(top), u - float32(left)
                    below = width * channels if top < height - 1 else 0
                    beside = channels if left < width - 1 else 0
                    for channel in range(channels):
                        corner = origin + (top * width + left) * channels + channel
                        value = float32(source[corner])
                        # Flips and shifts land on whole pixels.
                        if lower or righter:
                            low = float32(source[corner + below])
                            value += righter * (float32(source[corner + beside]) - value)
                            low += righter * (float32(source[corner + below + beside]) - low)
                            value += lower * (low - value)
                        value = value * gain[channel] + offset[channel]
                        y[target + (row * width + column) * pitch + channel] = value

    kernel(load_images, name)


_define("load_uint8", Bytes)
_define("load_float32", Floats)


@kernel
def record_logits(
    x: Floats,
    logits: Floats,
    cursor: Ints,
    batch: int,
    first_image: int,
    images: int,
    pixels: int,
    classes: int,
    pitch: int,
) -> None:
    first = (cursor[0] * batch + first_image) * pixels
    for pixel in range(images * pixels):
        for label in range(classes):
            logits[(first + pixel) * classes + label] = x[pixel * pitch + label]
