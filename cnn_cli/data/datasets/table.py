"""A CSV as a spreadsheet saves it: its lines, its separator and its cells."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from cnn_cli.data.datasets.arrays import MAX_PICTURES
from cnn_cli.data.datasets.dataset import check_count
from cnn_cli.errors import CnnError
from cnn_cli.io.matrices import text

SUFFIXES = (".csv", ".tsv", ".txt")
MAX_BYTES = 2_000_000_000
MAX_COLUMNS = 4_000_000
SAMPLED_ROWS = 50
_MOST_NAMED = 8

NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)


class Row(NamedTuple):
    line: int
    cells: list[str]
    """Without the empty ones at the end."""

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    def listed(self, columns: Sequence[int]) -> str:
        """The columns' names for a message, if this row is the header."""
        names = [self.cell(it) or f"column {it + 1}" for it in columns[:_MOST_NAMED]]
        return ", ".join(names + ["..."] * (len(columns) > _MOST_NAMED))

    def undecided(self, columns: Sequence[int]) -> CnnError:
        hint = f"Choose one with --label-column {'NAME' if self.line else 'NUMBER'}."
        return CnnError(f"any of {self.listed(columns)} could hold the labels", hint)

    def check_closed(self, cell: str) -> None:
        """A quote that is not closed takes the following lines into its cell."""
        if "\n" in cell:
            raise CnnError(f"line {self.line} has a quote that is not closed")


NO_HEADER = Row(0, [])


class Table(NamedTuple):
    lines: list[str]
    separator: str

    def rows(self, start: int = 0, stop: int | None = None) -> Iterator[Row]:
        """The rows in a range of lines, without blank ones."""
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
            message = f"line {line} cannot be read ({error})"
            raise CnnError(message, "Is a quote left open?") from error


def read_table(path: Path) -> Table:
    check_count(path.stat().st_size, MAX_BYTES, "bytes", "Save an .npz.")
    contents = text.decode(path.read_bytes(), "it").rstrip("\x1a")
    if "\0" in contents:
        raise CnnError("it is not UTF-8 text", "Save it as UTF-8.")
    contents = contents.replace("\r\n", "\n").replace("\r", "\n")
    check_count(contents.count("\n"), MAX_PICTURES, "lines")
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


def unguarded(cell: str) -> str:
    """Remove the apostrophe that `predict --csv` adds so that a cell is not run as a formula."""
    return cell[1:] if re.match(r"'\s*[=+@-]", cell) else cell
