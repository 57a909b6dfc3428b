"""Folders of IDX files, the format of MNIST and its relatives."""

import re
import struct
from pathlib import Path
from typing import Any

import numpy as np
from isal import igzip, isal_zlib

from cnn_cli.data.datasets.arrays import NamedArray, SplitArrays, check_size
from cnn_cli.errors import CnnError
from cnn_cli.io.files.contents import PIECE_BYTES, contents

_NAME = re.compile(
    r"(?!\.)(?P<set>.*?)(?P<split>train|t10k|test|val)[a-z]*[-_.](?P<role>image|label)s?"
    r"([-_.](idx\d?|u?byte))*(\.gz)?",
    re.IGNORECASE,
)
_SPLITS = {"train": "train", "val": "validation", "t10k": "test", "test": "test"}
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_GZIP_MAGIC = b"\x1f\x8b"
_DAMAGE: tuple[Any, ...] = EOFError, ValueError, igzip.BadGzipFile, isal_zlib.error, struct.error


def read_idx_folder(folder: Path) -> SplitArrays:
    """The splits in `folder` or in torchvision's `raw` under it; empty if there are none."""
    files = _find(folder) or _find(folder / "raw")
    splits = sorted({split for split, _ in files})
    for split in splits:
        for role, example in ("image", "images-idx3"), ("label", "labels-idx1"):
            if (split, role) not in files:
                raise CnnError(f"the {split} {role}s are missing", f"Add {split}-{example}-ubyte.")
    return {
        split: (read_idx(files[split, "image"]), read_idx(files[split, "label"]))
        for split in splits
    }


def _find(folder: Path) -> dict[tuple[str, str], Path]:
    files: dict[tuple[str, str], Path] = {}
    sets = set()
    # A file sorts before its gzipped copy, and is the quicker to read.
    for path in sorted(folder.iterdir()) if folder.is_dir() else ():
        if (match := _NAME.fullmatch(path.name)) and path.is_file():
            word = match["split"].lower()
            first = files.setdefault((_SPLITS[word], match["role"].lower()), path)
            if word not in first.name.lower():
                raise CnnError(
                    f"{first.name} and {path.name} could each be the test split", "Move one away."
                )
            sets.add(f"{match['set']}train")
    if len(sets) > 1:
        raise CnnError(
            f"it holds several data sets ({', '.join(sorted(sets))})", "Give each its own folder."
        )
    return files


def read_idx(path: Path) -> NamedArray:
    # A browser may unpack a download and keep .gz in its name.
    packed = contents(path, 2) == _GZIP_MAGIC
    try:
        with igzip.open(path) if packed else path.open("rb") as source:
            zero, code, rank = struct.unpack(">HBB", source.read(4))
            if zero or code not in _TYPES or not 1 <= rank <= 4:
                raise CnnError(f"{path.name} is not an IDX file of pictures or labels")
            shape, kind = struct.unpack(f">{rank}I", source.read(4 * rank)), np.dtype(_TYPES[code])
            check_size(path.name, shape, kind.itemsize)
            array = np.empty(shape, kind)
            # In pieces, since gzip makes a copy of whatever it is asked for.
            for start in range(0, array.nbytes, PIECE_BYTES):
                piece = array.reshape(-1).view(np.uint8)[start : start + PIECE_BYTES]
                if source.readinto(piece.data) < len(piece):
                    raise EOFError
            if source.read(1):
                raise CnnError(f"{path.name} is damaged: it is longer than its header says")
    except MemoryError as error:
        raise CnnError(f"{path.name} is damaged, or too large for this machine's memory") from error
    except _DAMAGE as error:
        raise CnnError(f"{path.name} is cut short or damaged", "Fetch it again.") from error
    return NamedArray(path.name, array)
