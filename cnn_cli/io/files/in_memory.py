"""Arrays and Pillow images as inputs. They are encoded, and then read just as files are."""

import os
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from cnn_cli.errors import CnnError
from cnn_cli.io.files.inputs import Input

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16", "I;16B")
_TIFF_MODES = ("I", "F", "CMYK")


class InMemoryInput(Input):
    """Encoded only when it is read, so that a long list is never in memory twice."""

    value: Any

    @property
    def is_picture(self) -> bool:
        return isinstance(self.value, Image.Image)

    def read(self) -> bytes:
        stream = BytesIO()
        if self.is_picture:
            _write_image(ImageOps.exif_transpose(self.value), stream)
        else:
            np.save(stream, as_numbers(self.value, self.name))
        return stream.getvalue()


def as_input(value: Any, name: str) -> Input:
    """`name` is what messages call an array or an image; a path is called by itself."""
    if isinstance(value, str | os.PathLike):
        return Input(os.fspath(value), Path(value), Path(Path(value).name))
    held = InMemoryInput(name, Path(name), Path(name))
    held.value = value
    return held


def as_numbers(value: Any, name: str) -> np.ndarray:
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise CnnError(f"{name} has rows of different lengths") from error
    if array.dtype.kind not in "biuf" or not array.size:
        raise CnnError(f"{name} is not an array of real numbers")
    return array


def _write_image(image: Image.Image, stream: BytesIO) -> None:
    if image.mode in _TIFF_MODES:
        image.save(stream, "tiff", compression="raw")
        return
    if image.mode not in _PNG_MODES:
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    image.save(stream, "png", compress_level=0)
