"""NumPy's .npy files."""

import io
from collections.abc import Iterable
from typing import BinaryIO

import numpy as np

from cnn_cli.errors import CnnError

SIGNATURE = b"\x93NUMPY"


def read_array(data: bytes, name: str) -> np.ndarray:
    """An array of real numbers, in this machine's byte order. Nothing in the file is run."""
    try:
        array = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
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


def write_array(shape: tuple[int, ...], strips: Iterable[np.ndarray], stream: BinaryIO) -> None:
    """`strips` are its rows, from the top, all of one type."""
    # np.save would ask the stream for its position, and hide the cause of a full disk.
    for index, strip in enumerate(map(np.ascontiguousarray, strips)):
        if not index:
            header = np.lib.format.header_data_from_array_1_0(strip) | {"shape": shape}
            np.lib.format.write_array_header_1_0(stream, header)
        stream.write(strip.data)
