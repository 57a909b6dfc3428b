"""128 bits by which a model knows a training picture after it is resized, compressed or toned.

A bit tells whether a fixed random projection of the picture's spectrum falls in an odd or an even
stripe. Near copies agree in most bits, and all others in about half, however alike they look.
Model files store signatures, so a change to them or to spectra needs a new file format.
"""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from cnn_cli.data.datasets import Dataset, Split
from cnn_cli.data.datasets.classes import composed
from cnn_cli.data.similarity import Likeness, turned_waves
from cnn_cli.data.thumbnails import Pixels
from cnn_cli.models.model import SIGNATURE_BYTES, Model

_BITS, _MOST_DIFFERENT_BITS = 8 * SIGNATURE_BYTES, 20
_PHOTO_STRIPE, _PLAIN_STRIPE = 1.8, 5
"""Stripe widths. Plain pictures often look alike, so theirs is a multiple of `resaving_error`."""
_MOST_PLAIN = 10_000
"""Plain pictures train so fast that signing more would add over a tenth to a run."""
_BATCH, _BATCH_VALUES = 512, 4_000_000


def signatures_of(dataset: Dataset, earlier: bytes = b"") -> bytes:
    """Those of the training pictures, added to a starting model's."""
    pixels = Pixels([dataset.train])
    pictures = np.arange(len(dataset.train))
    are_photos = not pixels.are_tiny and Likeness(pixels, pictures).are_photos
    if pixels.are_tiny or (len(pictures) > _MOST_PLAIN and not are_photos):
        return earlier
    stripe = _PHOTO_STRIPE if are_photos else _PLAIN_STRIPE * pixels.resaving_error
    # Blank pictures have no spectrum to tell them apart.
    signatures = np.concatenate(
        [
            _signed(spectra, tints, salts, stripe)[spectra.any(axis=(1, 2))]
            for _, spectra, tints, salts in _batches(pixels, dataset.labels)
        ]
    )
    if dataset.validation:
        # Where a class all looks the same, they would take every new picture for a copy.
        pairs = Signatures(signatures.tobytes()).pairs(dataset.validation, dataset.labels)
        signatures = np.delete(signatures, pairs[:, 1], axis=0)
    both = np.frombuffer(earlier + signatures.tobytes(), f"V{SIGNATURE_BYTES}")
    return np.unique(both).tobytes()


class Signatures:
    """A model's, indexed by each run of 16 bits, of which a near copy is likely to share one."""

    def __init__(self, stored: bytes) -> None:
        self._signatures = np.frombuffer(stored, np.uint8).reshape(-1, SIGNATURE_BYTES)
        keys = _keys(self._signatures)
        self._owners = np.argsort(keys) // SIGNATURE_BYTES
        self._counts = np.bincount(keys, minlength=SIGNATURE_BYTES << 16)
        self._ends = self._counts.cumsum()

    def recognise(self, split: Split, labels: Sequence[str]) -> np.ndarray:
        """Which pictures are near copies of a training picture with the same label."""
        return np.isin(np.arange(len(split)), self.pairs(split, labels)[:, 0])

    def pairs(self, split: Split, labels: Sequence[str]) -> np.ndarray:
        """The index of a picture and that of a signature, for each match."""
        pixels, found = Pixels([split]), [np.zeros((0, 2), int)]
        if pixels.are_tiny:
            return found[0]
        for at, spectra, tints, salts in _batches(pixels, labels):
            for turn in range(8):
                turned = turned_waves(spectra, np.full(len(at), turn))
                for stripe in _PHOTO_STRIPE, _PLAIN_STRIPE * pixels.resaving_error:
                    asked, stored = self._near(_signed(turned, tints, salts, stripe))
                    found.append(np.stack([at[asked], stored], axis=1))
        return np.concatenate(found)

    def _near(self, signatures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        keys = _keys(signatures)
        # Thousands of one picture's copies need not all be compared.
        counts = self._counts[keys].clip(0, 64)
        asked = np.arange(len(keys)).repeat(counts) // SIGNATURE_BYTES
        places = (self._ends[keys] - counts.cumsum()).repeat(counts) + np.arange(len(asked))
        stored = self._owners[places]
        different = signatures.view(np.uint64)[asked] ^ self._signatures.view(np.uint64)[stored]
        is_near = np.bitwise_count(different).sum(axis=1) <= _MOST_DIFFERENT_BITS
        return asked[is_near], stored[is_near]


class Recogniser:
    """Finds the near copies of training pictures among a model's inputs, as they stream by."""

    def __init__(self, model: Model, labels: Sequence[str]) -> None:
        self._signatures = Signatures(model.signatures) if model.signatures else None
        self._labels, self._size = labels, model.network.input.shape.size
        self._pixels, self._targets = list[np.ndarray](), list[int]()
        self._found = list[bool]()

    def add(self, pixels: Sequence[Any], targets: np.ndarray) -> None:
        self._pixels += pixels
        self._targets += targets.tolist()
        if len(self._pixels) * self._size > _BATCH_VALUES:
            self._search()

    def mask(self) -> np.ndarray:
        """For all that were added, in order."""
        self._search()
        return np.array(self._found, bool)

    def _search(self) -> None:
        if self._signatures and self._pixels:
            rows, targets = np.arange(len(self._pixels)), np.array(self._targets)
            split = Split(np.stack(self._pixels), rows, targets, digests=rows)
            self._found += self._signatures.recognise(split, self._labels).tolist()
        else:
            self._found += [False] * len(self._pixels)
        self._pixels, self._targets = [], []


def _keys(signatures: np.ndarray) -> np.ndarray:
    """Each byte with its place and the byte before it."""
    places = np.arange(SIGNATURE_BYTES) << 16
    return (places + 256 * signatures.astype(int) + np.roll(signatures, 1, axis=1)).ravel()


def _batches(pixels: Pixels, labels: Sequence[str]) -> Iterator[tuple[np.ndarray, ...]]:
    """Pictures, their spectra and tints, and the bytes of their labels' hashes."""
    for start in range(0, len(pixels.labels), _BATCH):
        at = np.arange(start, min(start + _BATCH, len(pixels.labels)))
        salts = [_random_bytes(composed(labels[it]), SIGNATURE_BYTES) for it in pixels.labels[at]]
        yield at, *pixels.spectra(at), np.array(salts)


def _signed(spectra: np.ndarray, tints: np.ndarray, salts: np.ndarray, stripe: float) -> np.ndarray:
    points = np.hstack([spectra.reshape(len(spectra), -1), tints], dtype=np.float32)
    noise = _random_bytes("signature", (1 + points.shape[1]) * _BITS).reshape(-1, _BITS)
    # Uniform bytes have a deviation of 74.
    offsets, directions = noise[0] / np.float32(128), (noise[1:] - np.float32(127.5)) / 74
    stripes = np.floor(points @ directions / stripe + offsets).astype(np.int8)
    return np.packbits(stripes & 1, axis=1) ^ salts


@cache
def _random_bytes(seed: str, count: int) -> np.ndarray:
    """The same in every version of NumPy, which its own generators are not."""
    text = seed.encode(errors="surrogatepass")
    return np.frombuffer(hashlib.shake_128(text).digest(count), np.uint8)
