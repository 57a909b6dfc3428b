"""A CSV of file names and labels."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from cnn_cli.errors import CnnError
from cnn_cli.formats.datasets.classes import Labelled, make_listing, split_called
from cnn_cli.formats.datasets.dataset import Listing
from cnn_cli.formats.datasets.finder import Finder, names_picture
from cnn_cli.formats.datasets.table import (
    SAMPLED_ROWS,
    Row,
    Table,
    heading_key,
    is_index_heading,
    label_heading,
    tidy_label,
)
from cnn_cli.formats.walk import MAX_FILES
from cnn_cli.progress import Notice, Tell

MAX_COLUMNS = 1_000

_MOST_COLUMNS = 20
"""File names are sought in only so many."""
_SPLIT_HEADINGS = "split", "set", "subset", "usage", "dataset", "datasets", "partition", "fold"


def list_table(path: Path, table: Table, for_training: bool, tell: Tell) -> Listing:
    if len(table.lines) > MAX_FILES:
        raise CnnError(f"it has {len(table.lines):,} lines, and the limit is {MAX_FILES:,}")
    rows, finder = list(table.rows()), Finder()
    folder, column = _locate(path, rows, finder)
    headings, rows = _take_header(rows, column, folder, finder)
    others = sorted({at for row in rows for at, cell in enumerate(row.cells) if cell} - {column})
    if len(others) >= MAX_COLUMNS:
        raise CnnError(f"it has {len(others) + 1:,} columns, and the limit is {MAX_COLUMNS:,}")
    # An empty column of labels must not hand its job to another.
    unused = set(range(len(headings))) - {column, *others}
    if label_heading(headings, others) is None and label_heading(headings, unused) is not None:
        raise CnnError("its column of labels is empty", "Fill it in.")
    split_column = _split_column(rows, headings, others)
    label = _label_column(rows, headings, [it for it in others if it != split_column])
    splits: dict[str, Labelled] = defaultdict(list)
    incomplete = []
    for row in rows:
        if any("\n" in row.cell(it) for it in (column, label)):
            raise CnnError(f"line {row.line} has a quote that is not closed")
        if headings and len(row.cells) > len(headings) and row.cells != headings:
            raise CnnError(
                f"line {row.line} has {len(row.cells)} cells, but the header has {len(headings)}",
                f"Put a name that holds '{table.separator}' in quotes.",
            )
        if not (row.cell(column) and row.cell(label)):
            incomplete.append(row.line)
        elif row.cells != headings:
            split = "train" if split_column is None else _split_of(row, split_column)
            file = finder.find(folder, row.cell(column)) or os.path.join(folder, row.cell(column))
            _check_nameable(file, row)
            splits[split].append((file, tidy_label(row.cell(label))))
    if not splits:
        raise CnnError("no row has both a file and a label")
    if incomplete:
        count, first = len(incomplete), incomplete[0]
        tell(Notice(f"Left out rows with no file or no label: {count:,}, from line {first}."))
    _report_spellings({label for files in splits.values() for _, label in files}, tell)
    named = {split: (f"its {split} rows", files) for split, files in splits.items()}
    return make_listing(path.name, named, for_training)


def _check_nameable(file: str, row: Row) -> None:
    try:
        os.fsencode(file)
    except UnicodeEncodeError as error:
        raise CnnError(
            f"line {row.line} names a file that {error.encoding} cannot spell",
            "Use a UTF-8 locale.",
        ) from error


def _locate(path: Path, rows: list[Row], finder: Finder) -> tuple[str, int]:
    """The folder that the names start from, and their column: whichever find the most files."""
    sample = rows[:: len(rows) // SAMPLED_ROWS + 1]
    width = min(max((len(row.cells) for row in sample), default=0), _MOST_COLUMNS)
    columns = [{row.cell(column) for row in sample} - {""} for column in range(width)]
    # A column of numbers can match files such as 7.png by chance, so whole names come first.
    named = [
        at
        for at, cells in enumerate(columns)
        if 2 * sum(map(names_picture, cells)) >= len(cells) > 0
    ]
    home = os.path.dirname(path)
    scores = {
        (folder, column): (
            sum(bool(finder.find(folder, cell)) for cell in columns[column]),
            folder == home,
            _is_namesake(os.path.basename(folder), path.stem),
        )
        for folder in finder.near(home)
        for column in named or range(width)
    }
    best = max(scores.values(), default=(0,))
    if not best[0]:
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
    (folder, column), *rivals = (key for key, score in scores.items() if score == best)
    for other, _ in rivals:
        if os.path.realpath(other) != os.path.realpath(folder):
            raise CnnError(
                f"the pictures that it names are in both {folder} and {other}",
                "Write their paths from the CSV's own folder.",
            )
    return folder, column


def _is_namesake(folder: str, table: str) -> bool:
    """As train_images/ is of train.csv. A table with no split in its name is for training."""
    splits = [split_called(word) for word in table.replace("-", "_").split("_")]
    return folder == table or split_called(folder) == next(filter(None, splits), "train")


def _take_header(
    rows: list[Row], column: int, folder: str, finder: Finder
) -> tuple[list[str], list[Row]]:
    """The headings, if any, and the rows below them. Titles above are dropped."""
    start = next(
        at
        for at, row in enumerate(rows)
        if names_picture(row.cell(column)) or finder.find(folder, row.cell(column))
    )
    # A row whose file is missing shares its label with others, as a header does not.
    values = {(at, cell) for row in rows[start:] for at, cell in enumerate(row.cells) if cell}
    repeated = {tuple(row.cells) for row in rows[start:]}
    while start and tuple((above := rows[start - 1]).cells) not in repeated:
        if values.isdisjoint(enumerate(above.cells)) or not above.cell(column):
            break
        start -= 1
    headings = rows[start - 1].cells if start else []
    return (headings if sum(map(bool, headings)) > 1 else []), rows[start:]


def _split_column(rows: list[Row], headings: list[str], columns: Sequence[int]) -> int | None:
    # Labels such as "freight train" look like splits.
    labels = label_heading(headings, columns)
    for column in (it for it in columns if it != labels):
        values = {row.cell(column) for row in rows if row.cells != headings} - {""}
        splits = list(map(split_called, values))
        is_headed = column < len(headings) and heading_key(headings[column]) in _SPLIT_HEADINGS
        if any(splits) if is_headed else all(splits) and len(columns) > 1:
            return column
    return None


def _split_of(row: Row, column: int) -> str:
    if split := split_called(row.cell(column)):
        return split
    raise CnnError(f"line {row.line} has the split '{row.cell(column)}'", "Use train, val or test.")


def _label_column(rows: list[Row], headings: list[str], columns: list[int]) -> int:
    if not columns:
        raise CnnError("it has file names but no labels", "Add a column of labels.")
    if (headed := label_heading(headings, columns)) is not None:
        return headed

    def is_index(column: int) -> bool:
        if column < len(headings) and is_index_heading(headings[column]):
            return True
        return len({row.cell(column) for row in rows}) == len(rows)

    likely = [it for it in columns if not is_index(it)] if len(columns) > 1 else columns
    if len(likely) != 1:
        names = [headings[it] if it < len(headings) else f"column {it + 1}" for it in columns[:6]]
        raise CnnError(
            f"any of {', '.join(names)} could hold the labels", "Head the right column 'label'."
        )
    return likely[0]


def _report_spellings(labels: set[str], tell: Tell) -> None:
    """Single letters are left alone, since A and a may well be two classes."""
    spellings = defaultdict(list)
    for label in sorted(labels):
        spellings[label.casefold()].append(label)
    for first, *rest in spellings.values():
        if rest and len(first) > 1:
            tell(Notice(f"'{first}' and '{rest[0]}' are two classes; spell them alike if one."))
