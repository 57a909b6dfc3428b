"""Which of a table's columns hold the labels and the splits, and what their cells mean."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from cnn_cli.data.datasets.classes import composed, split_called
from cnn_cli.data.datasets.table import NUMBER, Row, unguarded
from cnn_cli.errors import CnnError, suggest
from cnn_cli.progress import Notify

_LABEL = re.compile(r"(labels?|class(es)?|category|target)(name|id)?")
_INDEX = re.compile(r"|id|index|unnamed0|row|no|column\d+")
_NOTES = re.compile(r"(note|remark|comment)s?")
_SPLIT = re.compile(r"split|partition|is(train|val|test)\w*")
_MAYBE_SPLIT = re.compile(r"(sub)?set|usage|datasets?|fold")
_NO_LABEL = re.compile(r"|NA|N/A|n/a|NaN|nan|<NA>|NULL|\\N|#N/A|#NV|#[A-Z/0]+[!?]")
"""What R, pandas, databases and spreadsheets write for a missing value."""
_MOST_DECIMALS = 20
"""Up to this many decimal labels may be grades, such as 1.5 and 2.5, and not measurements."""


class Label(NamedTuple):
    split: str
    name: str


def heading_key(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())


def is_label_heading(heading: str) -> bool:
    return bool(_LABEL.fullmatch(heading_key(heading)))


def is_index_heading(heading: str) -> bool:
    return bool(_INDEX.fullmatch(heading_key(heading)))


def column_called(name: str, header: Row, width: int) -> int:
    """The column that --label-column names, by its heading or by its number from 1."""
    for key in composed, lambda it: heading_key(composed(it)) or it:
        columns = [at for at, it in enumerate(header.cells) if key(it) == key(name.strip())]
        if len(columns) > 1:
            raise CnnError(f"{len(columns)} columns are headed '{name}'", "Give one's number.")
        if columns:
            return columns[0]
    if name.isdecimal() and len(name) < 10 and 0 < int(name) <= width:
        return int(name) - 1
    hint = suggest(name, filter(None, header.cells))
    if not hint.startswith("Did"):
        named = f"one of {header.listed(range(width))}, or " if header.cells else ""
        hint = f"Give --label-column {named}a number from 1 to {width:,}."
    raise CnnError(f"it has no column '{name}'", hint)


def read_labels(
    rows: list[Row], header: Row, columns: list[int], chosen: int | None, notify: Notify
) -> list[Label | None]:
    """Each row's label, or None. `columns` are those that hold neither pixels nor file names."""
    values = {it: [row.cell(it) for row in rows] for it in columns}
    others = {it: values[it] for it in columns if it != chosen}
    split = _split_column(others, header, chosen, notify)
    if chosen is None:
        chosen = _label_column({it: values[it] for it in columns if it != split}, header)
    elif chosen not in columns:
        raise CnnError(f"{header.listed([chosen])} holds the pictures, not their labels")
    names = {cell: _tidy(cell) for cell in set(values[chosen]) if not _NO_LABEL.fullmatch(cell)}
    if not names:
        raise CnnError("its column of labels is empty", "Fill it in.")
    labels: list[Label | None] = []
    for row, cell in zip(rows, values[chosen], strict=True):
        row.check_closed(cell)
        labels.append(Label(_split(row, split), names[cell]) if cell in names else None)
    _refuse_measurements(set(names.values()), len(labels), header.listed([chosen]))
    _report_spellings(set(names.values()), notify)
    return labels


def _split_column(
    values: dict[int, list[str]], header: Row, label: int | None, notify: Notify
) -> int | None:
    headed, unheaded = [], []
    for column, cells in values.items():
        key, distinct = heading_key(header.cell(column)), set(cells) - {""}
        splits = set(map(split_called, distinct))
        if _SPLIT.fullmatch(key) or _MAYBE_SPLIT.fullmatch(key):
            if any(splits):
                headed.append(column)
            elif _SPLIT.fullmatch(key):
                name = header.cell(column)
                notify(f"Its column '{name}' gives no splits: write train, val or test.")
        elif splits and all(splits) and not _LABEL.fullmatch(key):
            # Labels such as "steam train" and "toy train" all look like one split.
            is_split = len(splits) > 1 or len(distinct) == 1
            if is_split and (len(values) > 1 or label is not None):
                unheaded.append(column)
    columns = headed or unheaded
    if any(values[it] != values[columns[0]] for it in columns[1:]):
        raise CnnError(
            f"any of {header.listed(columns)} could give the splits",
            "Head only the right one 'split'.",
        )
    return next(iter(columns), None)


def _split(row: Row, column: int | None) -> str:
    if column is None:
        return "train"
    if split := split_called(row.cell(column)):
        return split
    raise CnnError(f"line {row.line} has the split '{row.cell(column)}'", "Use train, val or test.")


def _label_column(values: dict[int, list[str]], header: Row) -> int:
    """The column with a heading such as `label`, or else the only one that could hold labels."""
    keys = {it: heading_key(header.cell(it)) for it in values}
    filled = [it for it in values if any(values[it])]
    headed = [it for it in keys if _LABEL.fullmatch(keys[it])]
    columns = (
        [it for it in filled if keys[it] == "label"]
        or [it for it in headed if it in filled]
        # If the column of labels is empty, that is an error; no other column takes its place.
        or headed
        or [it for it in filled if not _cannot_be_labels(header.cell(it), values[it])]
        or filled
    )
    if not columns:
        raise CnnError("it has pictures but no labels", "Add a column of labels.")
    if len(columns) == 1:
        if header.line and not headed:
            _refuse_ids(values[columns[0]], header.listed(columns))
        return columns[0]
    # A class's number and its name are the same labels, and the name says more.
    classes = set(zip(*(values[it] for it in columns), strict=True))
    if headed and all(len(set(values[it])) == len(classes) for it in columns):
        return min(columns, key=lambda it: _are_numbers(values[it]))
    raise header.undecided(columns)


def _cannot_be_labels(heading: str, cells: list[str]) -> bool:
    """True of row numbers, ids, notes, and a number that is the same in every row."""
    if _NOTES.fullmatch(heading_key(heading)):
        return True
    if len(set(cells)) < len(cells):
        # Data frames that were joined repeat their row numbers.
        return (heading.startswith("Unnamed") or len(set(cells)) == 1) and _are_numbers(cells)
    is_id = is_index_heading(heading) or heading_key(heading).endswith("id")
    return is_id or not _are_numbers(cells)


def _are_numbers(cells: Iterable[str]) -> bool:
    return all(NUMBER.fullmatch(cell) for cell in set(cells) if not _NO_LABEL.fullmatch(cell))


def _tidy(cell: str) -> str:
    """Spreadsheets and data frames may write the class 3 as 3.0, and NumPy as 3.000e+00."""
    if cell.isdecimal():
        cell = unicodedata.normalize("NFKC", cell)  # Full-width digits.
    if re.fullmatch(r"-?(\d{1,15}[.,]0{1,2}|[1-9]\d{0,14}|\d(\.\d+)?[eE]\+0\d)", cell):
        number = float(cell.replace(",", "."))
        return str(int(number)) if number.is_integer() else cell
    return composed(unguarded(cell).strip())


def _refuse_ids(cells: list[str], column: str) -> None:
    is_whole = all(map(str.isdecimal, cells))
    if is_whole and len(set(cells)) > max(_MOST_DECIMALS, 0.9 * len(cells)):
        raise CnnError(
            f"{column} holds numbers that hardly repeat, as ids and measurements do",
            "Add a column of labels. If these are classes, name it with --label-column.",
        )


def _refuse_measurements(labels: set[str], rows: int, column: str) -> None:
    decimals = [it for it in labels if NUMBER.fullmatch(it) and re.search(r"[.,]|[eE]-", it)]
    if len(decimals) > _MOST_DECIMALS or (len(decimals) > 3 and 2 * len(labels) > rows):
        raise CnnError(
            f"{column} holds {len(decimals):,} different decimals, such as {min(decimals)}, "
            "which are measurements and not classes",
            "Group them into named ranges, or choose other labels with --label-column.",
        )


def _report_spellings(labels: set[str], notify: Notify) -> None:
    """Single letters are left alone, since A and a may well be two classes."""
    spellings = defaultdict(list)
    for label in sorted(labels):
        spellings[label.casefold()].append(label)
    for first, *rest in spellings.values():
        if rest and len(first) > 1:
            notify(f"'{first}' and '{rest[0]}' are two classes; spell them alike if one.")
