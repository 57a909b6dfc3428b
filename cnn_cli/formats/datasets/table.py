"""A CSV as a spreadsheet saves it: its lines, its separator and its headings."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from cnn_cli.errors import CnnError
from cnn_cli.formats import text
from cnn_cli.formats.datasets.arrays import MAX_PICTURES
from cnn_cli.formats.datasets.classes import composed

SUFFIXES = (".csv", ".tsv", ".txt")
MAX_BYTES = 2_000_000_000
MAX_COLUMNS = 4_000_000
SAMPLED_ROWS = 50

_LABEL = re.compile(
    r"(labels?|class(es)?|category|target|y|digit|species|breed|diagnosis)(name|id)?"
)
_INDEX = re.compile(r"|id|index|unnamed0|row|no")


class Row(NamedTuple):
    line: int
    cells: list[str]
    """Without the empty ones at the end."""

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


class Table(NamedTuple):
    lines: list[str]
    separator: str

    def rows(self, start: int = 0, stop: int | None = None) -> Iterator[Row]:
        """Those in a range of lines that are not blank."""
        lines = (f"{line}\n" for line in self.lines[start:stop])
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=False)
        line = start + 1
        try:
            for cells in reader:
                cells = [cell.strip() for cell in cells]
                while cells and not cells[-1]:
                    cells.pop()
                if cells:
                    yield Row(line, cells)
                line = start + reader.line_num + 1
        except csv.Error as error:
            raise CnnError(
                f"line {line} cannot be read ({error})", "Is a quote left open?"
            ) from error


def read_table(path: Path) -> Table:
    if (size := path.stat().st_size) > MAX_BYTES:
        raise CnnError(f"it has {size:,} bytes, and the limit is {MAX_BYTES:,}", "Save an .npz.")
    contents = text.decode(path.read_bytes(), "it").rstrip("\x1a")
    if "\0" in contents:
        raise CnnError("it is not UTF-8 text", "Save it as UTF-8.")
    contents = contents.replace("\r\n", "\n").replace("\r", "\n")
    if (count := contents.count("\n")) > MAX_PICTURES:
        raise CnnError(f"it has {count:,} lines, and the limit is {MAX_PICTURES:,}")
    # str.splitlines would also break at characters that a name may hold.
    lines = contents.split("\n")
    if lines[0].startswith("sep="):
        lines[0] = ""
    sample = [line for line in lines[: 20 * SAMPLED_ROWS] if line.strip()][:SAMPLED_ROWS]
    if not sample:
        raise CnnError("it is empty")
    # Commas and spaces are the likeliest to be part of a cell, so they lose a tie.
    separator = max("\t;,|", key=lambda it: _agreement(sample, it))
    if 2 * _agreement(sample, separator) <= len(sample) <= 2 * _agreement(sample, " "):
        separator = " "
    for number, line in enumerate(lines, 1):
        if len(line) >= MAX_COLUMNS and line.count(separator) >= MAX_COLUMNS:
            raise CnnError(f"line {number} has more than {MAX_COLUMNS:,} columns, the limit")
    return Table(lines, separator)


def _agreement(lines: Iterable[str], separator: str) -> int:
    """How many lines have the commonest number of cells, if that is more than one."""
    counts = Counter(re.sub(r'"[^"]*"', "", line).count(separator) for line in lines)
    return max((lines for count, lines in counts.items() if count), default=0)


def heading_key(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())


def label_heading(headings: Sequence[str], columns: Iterable[int]) -> int | None:
    """The column whose heading best says that it holds labels; names are better than numbers."""
    keys = {it: heading_key(headings[it]) for it in columns if it < len(headings)}
    named = [column for column, key in keys.items() if _LABEL.fullmatch(key)]

    def doubt(column: int) -> tuple[bool, ...]:
        key = keys[column]
        return key != "label", key == "y", key.endswith("id"), not key.startswith("label")

    return min(named, key=doubt, default=None)


def is_index_heading(heading: str) -> bool:
    return bool(_INDEX.fullmatch(heading_key(heading)))


def tidy_label(cell: str) -> str:
    """Spreadsheets and data frames may write the class 3 as 3.0, and NumPy as 3.000e+00."""
    if re.fullmatch(r"-?(\d{1,15}[.,]0{1,2}|[1-9]\d{0,14}|\d(\.\d+)?[eE]\+0\d)", cell):
        number = float(cell.replace(",", "."))
        return str(int(number)) if number.is_integer() else cell
    return composed(unguarded(cell).strip())


def unguarded(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running it, as in `predict --csv`."""
    return cell[1:] if re.match(r"'\s*[=+@-]", cell) else cell
