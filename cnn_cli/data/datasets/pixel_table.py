"""A CSV in which each row has a label and the pixels of one picture."""

import re
from collections import defaultdict
from contextlib import suppress
from string import digits

import numpy as np

from cnn_cli.data.datasets.arrays import NamedArray, SplitArrays, is_eight_bit
from cnn_cli.data.datasets.columns import read_labels
from cnn_cli.data.datasets.pixel_layout import TO_SPACES, PixelLayout, find_layout, square_side
from cnn_cli.data.datasets.table import Row, Table
from cnn_cli.errors import CnnError
from cnn_cli.io.matrices import text
from cnn_cli.progress import Notify, Progress

_BLOCK_VALUES = 400_000
_Block = tuple[list[Row], np.ndarray]
"""Rows without their pixels, and an array of those pixels."""


def read_pixel_table(table: Table, label_column: str | None, notify: Notify) -> SplitArrays:
    layout = find_layout(table, label_column, notify)
    header, columns = layout.header, layout.pixels
    order = _order(header.cells[columns.start : columns.stop], layout.size)
    step, total = _BLOCK_VALUES // layout.size + 1, len(table.lines)
    read = _read_cells if len(columns) == 1 else _read_columns
    blocks, rows = [], []
    for begin in range(layout.first, total, step):
        more, pixels = read(table, begin, begin + step, layout)
        if more:
            blocks.append(pixels.astype(np.uint8 if is_eight_bit(pixels) else np.float32)[:, order])
            rows += more
        notify(Progress("Reading pixels", min(begin + step, total), total))
    images = _as_pictures(np.concatenate(blocks))
    # The rows come without their pixels, and a column with no heading keeps its number.
    others = [it for it in range(layout.width) if it not in columns]
    titles = [header.listed([it]) for it in others]
    chosen = None if layout.label is None else others.index(layout.label)
    labels = read_labels(rows, Row(header.line, titles), [*range(len(others))], chosen, notify)
    members, names = defaultdict(list), np.empty(len(rows), object)
    for index, label in enumerate(labels):
        # The row is not skipped, because it may lack a pixel instead.
        if label is None:
            raise CnnError(
                f"line {rows[index].line} has no label", "Fill it in, or delete the row."
            )
        members[label.split].append(index)
        names[index] = label.name
    splits = {}
    for split, at in members.items():
        # A slice does not copy the pictures.
        name, picks = (f"its {split} split", at) if len(members) > 1 else ("the file", slice(None))
        splits[split] = NamedArray(name, images[picks]), NamedArray(name, names[picks])
    return splits


def _order(headings: list[str], count: int) -> np.ndarray | slice:
    """Columns sorted by name go pixel1, pixel10, pixel100, which would scramble the picture."""
    stems = {heading.rstrip(digits) for heading in headings}
    numbers = [heading[len(heading.rstrip(digits)) :] for heading in headings]
    are_numbered = len(numbers) == count and all(0 < len(number) < 9 for number in numbers)
    if len(stems) != 1 or not are_numbered:
        return slice(None)
    places = np.array(numbers, int)
    return slice(None) if (np.diff(places) >= 0).all() else places.argsort(kind="stable")


def _read_columns(table: Table, start: int, stop: int, layout: PixelLayout) -> _Block:
    """Read a range of lines in which each pixel has a column."""
    columns, width, ends = layout.pixels, layout.width, table.separator + " "
    numbered = enumerate(table.lines[start:stop], start + 1)
    lines = {number: line for number, it in numbered if (line := it.rstrip(ends))}
    kind = np.float32 if any("." in line for line in lines.values()) else np.int32
    fields = [
        ("before", object, (columns.start,)),
        ("pixels", kind, (len(columns),)),
        ("after", object, (width - columns.stop,)),
    ]
    # NumPy's parser is many times faster. If it fails, ours reads the lines or names the fault.
    with suppress(ValueError):
        if texts := list(lines.values()):
            parsed = np.loadtxt(texts, fields, None, table.separator, quotechar='"', ndmin=1)
            cells = np.hstack([parsed["before"], parsed["after"]]).tolist()
            # An open quote takes the rows after it into its cell, and then `zip` raises.
            pairs = zip(lines, cells, strict=True)
            return [Row(at, [it.strip() for it in each]) for at, each in pairs], parsed["pixels"]
    rows = _checked_rows(table, start, stop, layout)
    values = [[_value(row.cells[it], row, it) for it in columns] for row in rows]
    return [_without_pixels(row, columns) for row in rows], _floats(values)


def _read_cells(table: Table, start: int, stop: int, layout: PixelLayout) -> _Block:
    """Read a range of lines in which one cell holds a whole picture."""
    rows, column = _checked_rows(table, start, stop, layout), layout.pixels.start
    bare = [_without_pixels(row, layout.pixels) for row in rows]
    cells = [row.cells[column].translate(TO_SPACES) for row in rows]
    with suppress(ValueError):
        if cells and all(map(str.strip, cells)):
            kind = np.float32 if any("." in cell for cell in cells) else np.int32
            parsed = np.loadtxt(cells, kind, comments=None, ndmin=2)
            if parsed.shape[1] == layout.size:
                return bare, parsed
    values = []
    for row, cell in zip(rows, cells, strict=True):
        if (count := len(cell.split())) != layout.size:
            raise CnnError(f"line {row.line} has {count:,} pixels, not {layout.size:,}")
        values.append([_value(it, row, column) for it in cell.split()])
    return bare, _floats(values)


def _checked_rows(table: Table, start: int, stop: int, layout: PixelLayout) -> list[Row]:
    """The rows in a range of lines, without the repeated headers that joined tables have."""
    rows = [row for row in table.rows(start, stop) if row.cells != layout.header.cells]
    for row in rows:
        row.check_closed(row.cells[0] + row.cells[-1])
        if not layout.pixels.stop <= len(row.cells) <= layout.width:
            raise CnnError(f"line {row.line} has {len(row.cells):,} values, not {layout.width:,}")
    return rows


def _without_pixels(row: Row, columns: range) -> Row:
    return Row(row.line, row.cells[: columns.start] + row.cells[columns.stop :])


def _floats(values: list[list[float]]) -> np.ndarray:
    # A value that is too large becomes infinity, which is refused later.
    with np.errstate(over="ignore"):
        return np.array(values, np.float32)


def _value(cell: str, row: Row, column: int) -> float:
    if cell.isascii() and cell.isdigit():
        return float(cell)
    place = f"line {row.line}, column {column + 1}"
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell):
        raise CnnError(f"{place}: the comma in {cell} could group thousands or start decimals")
    return text.number(cell.replace(",", "."), place)


def _as_pictures(rows: np.ndarray) -> np.ndarray:
    side = square_side(rows.shape[1])
    if side**2 == rows.shape[1]:
        return rows.reshape(-1, side, side, 1)

    def roughness(images: np.ndarray) -> float:
        sample = images[:: len(images) // 200 + 1].astype(np.float32)
        return sum(np.abs(np.diff(sample, axis=axis)).mean() for axis in (1, 2))

    # Colours may be interleaved or in planes. The right reading gives the smoother pictures.
    planar = rows.reshape(-1, 3, side, side).transpose(0, 2, 3, 1)
    return min(rows.reshape(-1, side, side, 3), planar, key=roughness)
