"""Whether a table holds pixels, and in which lines and columns."""

import math
import re
from contextlib import suppress
from itertools import groupby, islice
from random import Random
from statistics import correlation
from typing import NamedTuple

from cnn_cli.data.datasets.columns import column_called, is_index_heading, is_label_heading
from cnn_cli.data.datasets.finder import names_picture
from cnn_cli.data.datasets.table import NO_HEADER, NUMBER, SAMPLED_ROWS, Row, Table
from cnn_cli.errors import CnnError
from cnn_cli.progress import Notify

_FEWEST_PIXELS = 9
_FEWEST_BESIDE_FILE = 28 * 28
"""Beside a file's name, a shorter list of numbers is more likely landmarks or features."""
_MOST_ATTRIBUTES = 63
"""A table of up to this many columns may list files and their attributes, and not pixels."""
_JUDGED_ROWS = 500
TO_SPACES = str.maketrans("[](),;\n", " " * 7)


class PixelLayout(NamedTuple):
    first: int
    """The index of the line that has the first picture."""
    header: Row
    width: int
    pixels: range
    """Their columns; only one, if a cell holds a whole picture."""
    size: int
    """How many values a picture has."""
    label: int | None
    """The column of labels, or None to choose it by the headings."""


def holds_pixels(table: Table) -> bool:
    sample = list(islice(table.rows(), SAMPLED_ROWS))
    start = _first_picture(sample)
    return start is not None and not (start and _heads_attributes(sample[start - 1], sample[start]))


def _first_picture(sample: list[Row]) -> int | None:
    if (start := next((at for at, it in enumerate(sample) if _is_pixels(it)), None)) is not None:
        return start
    # Outlines and run lengths are lists of numbers too, but their lengths vary.
    lengths = [0 if (at := _packed(it)) is None else len(_unpacked(it.cells[at])) for it in sample]
    start = next((at for at, length in enumerate(lengths) if length), None)
    is_usual = start is not None and 2 * lengths.count(lengths[start]) > len(sample) - start
    return start if is_usual else None


def _heads_attributes(header: Row, below: Row) -> bool:
    """Whether its few columns have names, as in `image,cat,dog,...`; pixels have numbers."""
    words = {cell for cell in header.cells if not re.search(r"\d", cell)}
    is_narrow = _packed(below) is None and len(below.cells) <= _MOST_ATTRIBUTES
    return is_narrow and 2 * len(words) > len(below.cells) == len(header.cells)


def find_layout(table: Table, label_column: str | None, notify: Notify) -> PixelLayout:
    sample = list(islice(table.rows(), SAMPLED_ROWS))
    start = _first_picture(sample) or 0
    row, above = sample[start], sample[start - 1] if start else NO_HEADER
    packed = _packed(row)
    header = above if len(above.cells) >= max(len(row.cells) - 1, 2) else NO_HEADER
    first, width = row.line - 1, max(len(row.cells), len(header.cells))
    # A faulty first row of pixels must not be skipped as a title or a header.
    for each in sample[:start]:
        cells = each.cells if packed is None else _unpacked(" ".join(each.cells))
        if 2 * _count_numbers(cells) > max(len(cells), 3) and not _is_header(each):
            raise CnnError(f"line {each.line} is neither a header nor a label and pixels")
    label = None if label_column is None else column_called(label_column, header, width)
    if packed is not None:
        pixels, count = range(packed, packed + 1), len(_unpacked(row.cells[packed]))
    else:
        pixels = _numbered_columns(header, width)
        if not pixels:
            pixels, label = _beside_label(table, sample[start:], header, label, notify)
            width = len(row.cells)
        count = len(pixels)
    if label is not None and label in pixels:
        raise _among_pixels(header, label)
    return PixelLayout(first, header, width, pixels, count, label)


def _numbered_columns(header: Row, width: int) -> range:
    """The columns headed pixel0, pixel1 and so on, if they make a picture and there are others."""
    start = 0
    for stem, group in groupby(re.sub(r"\d+", "0", cell) for cell in header.cells):
        count = len(list(group))
        if "0" in stem and _FEWEST_PIXELS <= count < width and square_side(count):
            # A data frame's row numbers have no heading, and its label may be the column 0.
            rest = header.cells[:start] + header.cells[start + count :]
            if not all(map(is_index_heading, rest)):
                return range(start, start + count)
        start += count
    return range(0)


def _beside_label(
    table: Table, rows: list[Row], header: Row, label: int | None, notify: Notify
) -> tuple[range, int]:
    """The pixels' columns and the label's, which is at one end."""
    first, last = _index_columns(rows, header.cells), len(rows[0].cells) - 1
    if not square_side(last - first):
        if square_side(width := last + 1 - first):
            raise CnnError(f"its {width:,} columns are a picture's pixels, so it has no labels")
        raise CnnError(
            f"its {width:,} columns are not a label and the pixels of a square picture",
            "Remove other columns, or save an .npz, which has a shape.",
        )
    headed = [it for it in range(first, last + 1) if is_label_heading(header.cell(it))]
    if label is None and len(headed) == 1:
        label = headed[0]
    if label is None:
        label = _label_end(table, rows[0].line - 1, first, last)
        if label is None:
            raise header.undecided([first, last])
        if label == last:
            notify("Taking the last column for the labels; --label-column chooses another.")
    if label not in (first, last):
        raise _among_pixels(header, label)
    return range(first + 1, last + 1) if label == first else range(first, last), label


def _among_pixels(header: Row, column: int) -> CnnError:
    name = header.cell(column) or column + 1
    return CnnError(f"its column '{name}' is among the pixels", "Put the labels first or last.")


def _unpacked(cell: str) -> list[str]:
    """The values of a cell such as `0 12 255` or `[0, 12, 255]`."""
    return cell.translate(TO_SPACES).split()


def _packed(row: Row) -> int | None:
    """The column whose one cell holds a whole picture, if there is one."""
    if len(row.cells) > _MOST_ATTRIBUTES:
        return None
    fewest = _FEWEST_BESIDE_FILE if any(map(names_picture, row.cells)) else _FEWEST_PIXELS
    for column, values in enumerate(map(_unpacked, row.cells)):
        if _count_numbers(values) == len(values) >= fewest and square_side(len(values)):
            return column
    return None


def _count_numbers(cells: list[str]) -> int:
    return sum(bool(NUMBER.fullmatch(cell)) for cell in cells)


def _is_pixels(row: Row) -> bool:
    numbers = _count_numbers(row.cells)
    is_file = any(map(names_picture, row.cells[:3] + row.cells[-1:]))
    return numbers >= max(_FEWEST_PIXELS, 0.8 * len(row.cells)) and not (is_file or _is_header(row))


def _is_header(row: Row) -> bool:
    """A data frame heads its columns 0, 1, 2 and so on, or from 1."""
    inner = row.cells[2:-1]
    return bool(inner) and any(
        inner == [str(start + at) for at in range(len(inner))] for start in range(4)
    )


def _index_columns(rows: list[Row], headings: list[str]) -> int:
    """How many columns on the left are empty or number the rows."""
    count = min(next(at for at, cell in enumerate(row.cells) if cell) for row in rows)
    fits_without = square_side(len(rows[0].cells) - count - 2)
    is_unique = len({row.cell(count) for row in rows}) == len(rows)
    return count + bool(
        headings and is_index_heading(headings[count]) and is_unique and fits_without
    )


def square_side(count: int) -> int:
    """The side of a square grey or colour picture with that many values; 0 if there is none."""
    return next((s for n in (1, 3) if n * (s := math.isqrt(max(count, 0) // n)) ** 2 == count), 0)


def _label_end(table: Table, start: int, first: int, last: int) -> int | None:
    """Whichever of the two end columns is less like its neighbour; None if that is unclear."""
    lines = table.lines[start:]
    sample = Random(0).sample(lines, min(len(lines), _JUDGED_ROWS))
    rows = list(Table(sample, table.separator).rows())

    def like_pixels(column: int, beside: int) -> tuple[bool, ...]:
        """Signs that the column holds pixels, the most reliable first."""
        cells, neighbours = ([row.cell(it) for row in rows] for it in (column, beside))
        as_neighbour = sum(a == b for a, b in zip(cells, neighbours, strict=True))
        fewer, more = sorted(len(set(it)) for it in (cells, neighbours))
        are_numbers = 2 * _count_numbers(cells) > len(cells)
        is_flat = len(set(cells)) == 1, as_neighbour > 0.7 * len(rows)
        return are_numbers, *is_flat, 2 * fewer > more, _vary_together(cells, neighbours)

    left, right = like_pixels(first, first + 1), like_pixels(last, last - 1)
    return None if left == right else first if left < right else last


def _vary_together(first: list[str], second: list[str]) -> bool:
    # Words, and a column of one value, have no correlation.
    with suppress(ValueError, OverflowError):
        return correlation([*map(float, first)], [*map(float, second)]) > 0.8
    return False
