"""A CSV of a label and a picture's pixels a row."""

import math
import re
from contextlib import suppress
from itertools import islice
from random import Random
from string import digits

import numpy as np

from cnn_cli.errors import CnnError
from cnn_cli.formats import text
from cnn_cli.formats.datasets.arrays import Stored, StoredSplits, is_eight_bit
from cnn_cli.formats.datasets.finder import names_picture
from cnn_cli.formats.datasets.table import (
    SAMPLED_ROWS,
    Row,
    Table,
    is_index_heading,
    label_heading,
    tidy_label,
)
from cnn_cli.progress import Notice, Progress, Tell

_FEWEST_PIXELS = 9
_BLOCK_VALUES = 400_000
_JUDGED_ROWS = 500
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)


def holds_pixels(table: Table) -> bool:
    return any(_is_pixels(row) for row in islice(table.rows(), SAMPLED_ROWS))


def read_pixel_table(table: Table, tell: Tell) -> StoredSplits:
    first, headings, label, columns = _layout(table, tell)
    order = _order(headings[columns.start : columns.stop], len(columns))
    step, total = _BLOCK_VALUES // columns.stop + 1, len(table.lines)
    blocks, labels = [], []
    for begin in range(first, total, step):
        names, pixels = _read_block(table, begin, begin + step, label, columns)
        if names:
            blocks.append(pixels.astype(np.uint8 if is_eight_bit(pixels) else np.float32)[:, order])
            labels += names
        tell(Progress("Reading pixels", min(begin + step, total), total))
    images = Stored("the file", _as_pictures(np.concatenate(blocks)))
    return {"train": (images, Stored("the file", np.array(labels, object)))}


def _layout(table: Table, tell: Tell) -> tuple[int, list[str], int, range]:
    """Which line has the first picture; the headings; the label's column, and the pixels'."""
    sample = list(islice(table.rows(), SAMPLED_ROWS))
    start = next(at for at, row in enumerate(sample) if _is_pixels(row))
    width = len(sample[start].cells)
    above = sample[start - 1].cells if start else []
    headings = above if len(above) >= width - 1 else []
    # A faulty first row must not pass for a title or a header.
    for row in sample[:start]:
        if 2 * _count_numbers(row.cells) > max(len(row.cells), 3) and not _is_header(row):
            raise CnnError(f"line {row.line} is neither a header nor a label and pixels")
    skipped = _index_columns(sample[start:], headings)
    if not _side(width - skipped - 1):
        raise _wrong_width(width - skipped)
    first = sample[start].line - 1
    label = label_heading(headings, (skipped, width - 1))
    if label is None:
        if (inner := label_heading(headings, range(skipped, width))) is not None:
            raise CnnError(
                f"its column '{headings[inner]}' is among the pixels", "Put it first or last."
            )
        label = _label_end(table, first, skipped, width - 1)
        if label != skipped:
            tell(Notice("Taking the last column for the labels; head a column 'label' to choose."))
    columns = range(skipped + 1, width) if label == skipped else range(skipped, width - 1)
    return first, headings, label, columns


def _order(headings: list[str], count: int) -> np.ndarray | slice:
    """Columns sorted by name go pixel1, pixel10, pixel100, which would scramble the picture."""
    stems = {heading.rstrip(digits) for heading in headings}
    numbers = [heading[len(heading.rstrip(digits)) :] for heading in headings]
    if (
        len(stems) != 1
        or len(numbers) != count
        or not all(0 < len(number) < 9 for number in numbers)
    ):
        return slice(None)
    places = np.array(numbers, int)
    return slice(None) if (np.diff(places) >= 0).all() else places.argsort(kind="stable")


def _count_numbers(cells: list[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)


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
    fits_without = _side(len(rows[0].cells) - count - 2)
    is_unique = len({row.cell(count) for row in rows}) == len(rows)
    return count + bool(
        headings and is_index_heading(headings[count]) and is_unique and fits_without
    )


def _side(count: int) -> int:
    """That of a grey or colour square of so many values, or 0."""
    return next((s for n in (1, 3) if n * (s := math.isqrt(max(count, 0) // n)) ** 2 == count), 0)


def _wrong_width(width: int) -> CnnError:
    if _side(width):
        return CnnError(f"its {width:,} columns are a picture's pixels, so it has no labels")
    return CnnError(
        f"its {width:,} columns are not a label and the pixels of a square picture",
        "Remove other columns, or save an .npz, which has a shape.",
    )


def _label_end(table: Table, start: int, first: int, last: int) -> int:
    """The first column, unless the last is more like labels: words, or a few values in use."""
    lines = table.lines[start:]
    sample = Random(0).sample(lines, min(len(lines), _JUDGED_ROWS))
    rows = list(Table(sample, table.separator).rows())

    def like_pixels(column: int, beside: int) -> tuple[bool, bool, bool]:
        cells = [row.cell(column) for row in rows]
        are_numbers = 2 * _count_numbers(cells) > len(cells)
        as_neighbour = sum(row.cell(column) == row.cell(beside) for row in rows)
        return are_numbers, len(set(cells)) == 1, as_neighbour > 0.7 * len(rows)

    left, right = like_pixels(first, first + 1), like_pixels(last, last - 1)
    if left != right:
        return first if left < right else last
    distinct = [len({row.cell(column) for row in rows}) for column in (first, last)]
    return last if not any(right[1:]) and 2 * distinct[1] < distinct[0] else first


def _read_block(
    table: Table, start: int, stop: int, label: int, columns: range
) -> tuple[list[str], np.ndarray]:
    width = max(columns.stop, label + 1)
    ends = table.separator + " "
    lines = [line for it in table.lines[start:stop] if (line := it.rstrip(ends))]
    kind = np.float32 if any("." in line for line in lines) else np.int32
    fields = [
        ("before", object, (columns.start,)),
        ("pixels", kind, (len(columns),)),
        ("after", object, (width - columns.stop,)),
    ]
    # NumPy's parser is many times faster; what it refuses is read again, to allow it or name it.
    with suppress(ValueError):
        if lines:
            parsed = np.loadtxt(lines, fields, None, table.separator, quotechar='"', ndmin=1)
            cells = parsed["before" if label < columns.start else "after"][:, -1]
            names = [tidy_label(cell.strip()) for cell in cells]
            # An open quote takes the rows after it into its cell.
            if len(names) == len(lines) and all(names):
                return names, parsed["pixels"]
    rows = list(table.rows(start, stop))
    for row in rows:
        if any("\n" in cell for cell in (row.cells[0], row.cells[-1])):
            raise CnnError(f"line {row.line} has a quote that is not closed")
        if len(row.cells) != width:
            raise CnnError(f"line {row.line} has {len(row.cells):,} values, not {width:,}")
        if not row.cells[label]:
            raise CnnError(f"line {row.line} has no label")
    values = [[_value(row, column) for column in columns] for row in rows]
    # What is too large becomes infinite, and is refused as that.
    with np.errstate(over="ignore"):
        return [tidy_label(row.cells[label]) for row in rows], np.array(values, np.float32)


def _value(row: Row, column: int) -> float:
    cell = row.cells[column]
    if cell.isascii() and cell.isdigit():
        return float(cell)
    place = f"line {row.line}, column {column + 1}"
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell):
        raise CnnError(f"{place}: the comma in {cell} could group thousands or start decimals")
    return text.number(cell.replace(",", "."), place)


def _as_pictures(rows: np.ndarray) -> np.ndarray:
    side = _side(rows.shape[1])
    if side**2 == rows.shape[1]:
        return rows.reshape(-1, side, side, 1)

    def roughness(images: np.ndarray) -> float:
        sample = images[:: len(images) // 200 + 1].astype(np.float32)
        return sum(np.abs(np.diff(sample, axis=axis)).mean() for axis in (1, 2))

    # Colours come a pixel at a time or a plane at a time, and the wrong reading scrambles them.
    planar = rows.reshape(-1, 3, side, side).transpose(0, 2, 3, 1)
    return min(rows.reshape(-1, side, side, 3), planar, key=roughness)
