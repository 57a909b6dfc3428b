"""NumPy's .npy files."""

from collections.abc import Iterable
from math import prod
from typing import BinaryIO

import numpy as np

from cnn_cli.errors import CnnError
from cnn_cli.io.files.contents import FileOrBytes, opened
from cnn_cli.io.images.picture import MAX_PIXELS, check_size

SIGNATURE = b"\x93NUMPY"


def read_array(file: FileOrBytes, name: str, max_pixels: int = MAX_PIXELS) -> np.ndarray:
    """An array of real numbers, in this machine's byte order. Nothing in the file is run."""
    try:
        with opened(file) as stream:
            check_shape(_stated_shape(stream), max_pixels)
            array = np.lib.format.read_array(stream, allow_pickle=False)
            if stream.read(len(SIGNATURE)) == SIGNATURE:
                raise CnnError("it holds several arrays, one after another", "Save each alone.")
    except CnnError as error:
        raise CnnError(f"cannot read {name}: {error.message}", error.hint) from error
    except MemoryError as error:
        raise CnnError(f"{name} is damaged, or too large for memory ({error})") from error
    except Exception as error:
        # The header is Python source, so a damaged one raises errors of many types.
        cause = str(error).partition("\n")[0][:100]
        raise CnnError(f"{name} is not a whole .npy array of numbers ({cause})") from error
    if array.dtype.kind not in "biuf":
        raise CnnError(f"{name} holds {array.dtype.name} values, not real numbers")
    if not array.size:
        raise CnnError(f"{name} is an empty array")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def check_shape(shape: tuple[int, ...], max_pixels: int) -> None:
    """An array may have thousands of channels, so every four count as a pixel, as in a TIFF."""
    check_size(prod(shape[:2]), 1, -(-prod(shape[2:]) // 4), max_pixels)


def _stated_shape(stream: BinaryIO) -> tuple[int, ...]:
    npy = np.lib.format
    is_short = npy.read_magic(stream) == (1, 0)
    shape, _, _ = (npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0)(stream)
    stream.seek(0)
    return shape


def write_array(shape: tuple[int, ...], strips: Iterable[np.ndarray], stream: BinaryIO) -> None:
    """`strips` are its rows, from the top, all of one type."""
    # np.save would ask the stream for its position, and hide the cause of a full disk.
    for index, strip in enumerate(map(np.ascontiguousarray, strips)):
        if not index:
            header = np.lib.format.header_data_from_array_1_0(strip) | {"shape": shape}
            np.lib.format.write_array_header_1_0(stream, header)
        stream.write(strip.data)
