"""A CSV of file names and labels."""

import os
import re
from collections import Counter, defaultdict
from pathlib import Path

from cnn_cli.data.datasets.classes import make_listing, split_called
from cnn_cli.data.datasets.columns import column_called, heading_key, read_labels
from cnn_cli.data.datasets.dataset import Listing, check_count
from cnn_cli.data.datasets.finder import Finder, names_picture
from cnn_cli.data.datasets.table import NO_HEADER, SAMPLED_ROWS, Row, Table
from cnn_cli.errors import CnnError
from cnn_cli.io.files.walk import MAX_FILES
from cnn_cli.progress import Notify

MAX_COLUMNS = 1_000

_MOST_COLUMNS = 20
"""File names are looked for only in the first columns, up to this many."""
_FILE_HEADINGS = "file", r"(image|img|photo|picture|file|path)+(name|id)?|name", "id"
"""Patterns for the heading of the column of files, the most reliable first."""


def list_table(
    path: Path, table: Table, label_column: str | None, for_training: bool, notify: Notify
) -> Listing:
    check_count(len(table.lines), MAX_FILES, "lines")
    rows, finder = list(table.rows()), Finder(os.path.dirname(path))
    columns = _naming_files(rows, finder)
    header, rows = _take_header(rows, columns, finder)
    width = max(len(row.cells) for row in (header, *rows))
    check_count(width, MAX_COLUMNS, "columns")
    chosen = None if label_column is None else column_called(label_column, header, width)
    column = _file_column([it for it in columns if it != chosen] or columns, header, rows)
    footer = _take_footer(rows, column, finder)
    for row in rows:
        _check_row(row, header, column, table.separator)
    others, splits = [it for it in range(width) if it != column], defaultdict(list)
    incomplete = footer + [row.line for row in rows if not row.cell(column)]
    rows = [row for row in rows if row.cell(column)]
    for row, label in zip(rows, read_labels(rows, header, others, chosen, notify), strict=True):
        if label:
            splits[label.split].append((row.cell(column), label.name))
        else:
            incomplete.append(row.line)
    if incomplete:
        count, first = len(incomplete), min(incomplete)
        notify(f"Left out rows with no file or no label: {count:,}, from line {first}.")
    # With no column of splits, a table such as test.csv is for the folder of its name.
    own = next(filter(None, map(split_called, re.split("[-_ .]", path.stem))), None)
    named = {}
    for split, labelled in splits.items():
        names, labels = zip(*labelled, strict=True)
        files = finder.locate(names, own if set(splits) == {"train"} else split, path.stem)
        named[split] = f"its {split} rows", list(zip(files, labels, strict=True))
    return make_listing(path.name, named, for_training)


def _check_row(row: Row, header: Row, column: int, separator: str) -> None:
    row.check_closed(row.cell(column))
    if header.cells and len(row.cells) > len(header.cells):
        raise CnnError(
            f"line {row.line} has {len(row.cells)} cells, but the header has {len(header.cells)}",
            f"Put a name that holds '{separator}' in quotes.",
        )
    try:
        os.fsencode(row.cell(column))
    except UnicodeEncodeError as error:
        message = f"line {row.line} names a file that {error.encoding} cannot spell"
        raise CnnError(message, "Use a UTF-8 locale.") from error


def _naming_files(rows: list[Row], finder: Finder) -> list[int]:
    """The columns that name the most files, or nearly as many."""
    sample = rows[:: len(rows) // SAMPLED_ROWS + 1]
    width = min(max((len(row.cells) for row in sample), default=0), _MOST_COLUMNS)
    columns = [{row.cell(column) for row in sample} - {""} for column in range(width)]
    # A column of numbers can match files such as 7.png by chance, so whole names come first.
    named = [
        at
        for at, cells in enumerate(columns)
        if 2 * sum(map(names_picture, cells)) >= len(cells) > 0
    ]
    found = {it: sum(map(finder.has, columns[it])) for it in named or range(width)}
    if not any(found.values()):
        if len(rows) < 2 and not named:
            raise CnnError("it has no rows below its header")
        if not named:
            raise CnnError(
                "no column names pictures near it, and it is not a table of pixels",
                "Give each row a file name and a label.",
            )
        example = min(filter(names_picture, columns[named[0]]))
        raise CnnError(
            f"the pictures that it names, such as {example}, are not there",
            "Write their paths from the CSV's own folder.",
        )
    # Distinct values are counted in all rows: in a sample, class numbers can look as unique as ids.
    counts = {
        it: count / len(columns[it]) * len({row.cell(it) for row in rows})
        for it, count in found.items()
        if count
    }
    return [it for it, count in counts.items() if count > 0.7 * max(counts.values())]


def _file_column(columns: list[int], header: Row, rows: list[Row]) -> int:
    """Choose among columns that all name files, as row numbers or a column of masks may."""
    for pattern in _FILE_HEADINGS:
        if headed := [it for it in columns if re.fullmatch(pattern, heading_key(header.cell(it)))]:
            columns = headed
            break
    # If the others only repeat the end of one column's paths, that column is used.
    longest = max(columns, key=lambda it: len(rows[0].cell(it)))
    pairs = ((row.cell(it), row.cell(longest)) for it in {*columns} - {longest} for row in rows)
    if all(name in (path, re.split(r"[/\\]", path)[-1]) for name, path in pairs):
        return longest
    raise CnnError(
        f"any of {header.listed(columns)} could name the pictures", "Head the right one 'file'."
    )


def _take_header(rows: list[Row], columns: list[int], finder: Finder) -> tuple[Row, list[Row]]:
    """The header, if any, and the rows below it. Titles above, and its repeats, are dropped."""
    start = next(
        at
        for at, row in enumerate(rows)
        if any(names_picture(row.cell(it)) or finder.has(row.cell(it)) for it in columns)
    )
    # A row above that shares a value with those below is no header: its file is just missing.
    values = {(at, cell) for row in rows[start:] for at, cell in enumerate(row.cells) if cell}
    repeated = {tuple(row.cells) for row in rows[start:]}
    while start and tuple((above := rows[start - 1]).cells) not in repeated:
        if values.isdisjoint(enumerate(above.cells)) or not above.cell(columns[0]):
            break
        start -= 1
    header = rows[start - 1] if start and sum(map(bool, rows[start - 1].cells)) > 1 else NO_HEADER
    return header, [row for row in rows[start:] if row.cells != header.cells]


def _take_footer(rows: list[Row], column: int, finder: Finder) -> list[int]:
    """Remove last rows such as `Total,60`, whose label would be a class, and give their lines."""
    counts = Counter(pair for row in rows for pair in enumerate(row.cells) if pair[1])
    lines = []
    while len(rows) > 1 and all(counts[pair] < 2 for pair in enumerate(rows[-1].cells)):
        if names_picture(name := rows[-1].cell(column)) or finder.has(name):
            break
        lines.append(rows.pop().line)
    return lines
