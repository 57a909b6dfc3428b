"""The chunks of a PNG file, and their checksums, which libvips does not look at."""

from collections.abc import Iterator
from typing import BinaryIO

from isal.isal_zlib import crc32

from cnn_cli.io.files.contents import PIECE_BYTES, FileOrBytes, opened

SIGNATURE = b"\x89PNG\r\n\x1a\n"

_REMARKS = (b"tEXt", b"zTXt", b"iTXt", b"tIME")


def read_chunks(file: FileOrBytes, with_pixels: bool = True) -> Iterator[tuple[bytes, bytes]]:
    """Each chunk's kind and body, once its checksum holds."""
    with opened(file) as stream:
        if stream.read(len(SIGNATURE)) != SIGNATURE:
            raise ValueError("its signature is wrong")
        kind = b""
        while kind != b"IEND":
            # Without the last chunk, the decoder still sees whether any rows are missing.
            if not (head := stream.read(8)) and kind in (b"IDAT", b"fdAT", *_REMARKS):
                return
            length, kind = int.from_bytes(head[:4]), head[4:]
            checksum, pieces = crc32(kind), []
            for done in range(0, length, PIECE_BYTES):
                piece = _exactly(stream, min(length - done, PIECE_BYTES))
                checksum = crc32(piece, checksum)
                if with_pixels or kind != b"IDAT":
                    pieces.append(piece)
            if checksum != int.from_bytes(_exactly(stream, 4)) and kind not in _REMARKS:
                raise ValueError("a checksum is wrong")
            yield kind, b"".join(pieces)


def _exactly(stream: BinaryIO, count: int) -> bytes:
    if len(data := stream.read(count)) < count:
        raise ValueError("its end is missing")
    return data


def chunk(kind: bytes, body: bytes = b"") -> bytes:
    return b"".join([len(body).to_bytes(4), kind, body, crc32(body, crc32(kind)).to_bytes(4)])
