"""Matrices as text: typed on the command line, or saved by hand or from a spreadsheet."""

import csv
import re
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from math import prod

import numpy as np

from cnn_cli.errors import CnnError
from cnn_cli.io.matrices.notation import bare, is_printout

SEPARATORS = {"txt": " ", "csv": ",", "tsv": "\t"}

MOST_BYTES = 128_000_000
MOST_VALUES = 20_000_000
MOST_ROWS = 1_000_000
LONGEST_ROW = LONGEST_TYPED = 10_000_000
"""In characters. What is typed may come from a file too, as a printout in brackets does."""

TextRow = tuple[str, str]
"""A row's place, such as "a.csv, line 3", and its text."""

Splitter = Callable[[str, str], list[str]]
"""Splits a `TextRow` into cells."""

_PLAIN = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-")
    | dict.fromkeys("\u00a0\u2009\u202f", " ")
    | dict.fromkeys("\r\v\f\x85\u2028\u2029", "\n")
    | dict.fromkeys("\u200b\ufeff")
)
_CHANNEL_HEADING = re.compile(r"\||# channel \d+(: .*)?")
# A spreadsheet's error, such as #N/A, #DIV/0! or a German #NV, is a cell in capitals. Taking it for
# a comment would drop its row.
_COMMENT = re.compile(r"#(?!N/A|[^\s\d,;#a-z=*.+-][^\s,;a-z]++(?:[,;\t](?![A-Za-z])|$)).*")
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}") for mark in ",."}
_COMMA_PAIR = re.compile(r"[-+]?\d+,\d+")


def decode(data: bytes, name: str) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise CnnError(f"{name} is not UTF-8 text", "Save it as UTF-8.") from error


def check_limit(name: str, count: int, limit: int, things: str) -> None:
    if count > limit:
        raise CnnError(f"{name} has more than {limit:,} {things}", "Save it as .npy.")


def number(text: str, place: str) -> float:
    """A decimal number or a fraction."""
    shown = text if len(text) < 30 else f"{text[:27]}..."
    # To Python, 1_0 is ten.
    above, slash, below = text.translate(_PLAIN).replace("_", "?").partition("/")
    try:
        return float(above) / float(below) if slash else float(above)
    except ZeroDivisionError:
        raise CnnError(f"{place}: {shown} divides by zero") from None
    except ValueError:
        problem = f"'{shown}' is not a number" if text else "a value is missing"
        raise CnnError(f"{place}: {problem}") from None


def parse_typed(text: str, name: str) -> np.ndarray:
    """HxWxC, from rows split by `;` and channels by `|`, or from another program's printout."""
    check_limit(name, len(text), LONGEST_TYPED, "characters")
    text = _plain(text)
    check_limit(name, max(map(text.count, "\n;|[({")), MOST_ROWS, "rows")
    rows, factors, divisor = bare(text, name)
    channels = []
    for part in rows.split("|"):
        lines = filter(None, map(str.strip, re.split(r"[;\n]", part)))
        channels.append([(f"{name}, row {index}", line) for index, line in enumerate(lines, 1)])
    factor = prod(number(each, name) for each in factors)
    if not (below := number(divisor, name)):
        raise CnnError(f"{name} is divided by zero")
    with np.errstate(all="ignore"):
        return _matrix(channels, _loose_cells, name) * factor / below


def parse_file(text: str, name: str) -> np.ndarray:
    """HxWxC, from a row a line; a line `# channel N` or `|` starts a channel."""
    check_limit(name, len(text), MOST_BYTES, "characters")
    text = _plain(text).rstrip("\n")
    check_limit(name, text.count("\n") + 1, MOST_ROWS, "lines")
    sections: list[list[TextRow]] = [[]]
    for index, line in enumerate(text.split("\n"), 1):
        content = _COMMENT.sub("", line) if "#" in line else line
        if _CHANNEL_HEADING.fullmatch(line.strip()):
            sections.append([])
        elif content.strip(',;"\t \x1a') and not content.startswith(("sep=", "```")):
            check_limit(f"{name}, line {index},", len(content), LONGEST_ROW, "characters")
            sections[-1].append((f"{name}, line {index}", content))
    channels = [section for section in sections if section] or [[]]
    lines = [line for section in channels for line in section]
    if lines and _is_typed(lines, name):
        return parse_typed("|".join("\n".join(row for _, row in rows) for rows in channels), name)
    return _matrix(channels, _splitter(lines), name)


def format_number(value: float) -> str:
    # Adding zero turns -0 into 0.
    return f"{value + 0.0:.9g}"


def format_matrix(
    channels: Sequence[np.ndarray], separator: str, labels: Sequence[str] = ()
) -> str:
    """HxW channels as `parse_file` reads them."""
    blocks = []
    for index, channel in enumerate(channels):
        label = f": {labels[index]}" if labels else ""
        lines = [f"# channel {index + 1}{label}"] if len(channels) > 1 else []
        lines += [separator.join(map(format_number, row.tolist())) for row in channel]
        blocks.append("\n".join(lines) + "\n")
    return "\n".join(blocks)


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Cells in right-aligned columns."""
    width = max(len(cell) for row in rows for cell in row)
    return [" ".join(cell.rjust(width) for cell in row) for row in rows]


def _plain(text: str) -> str:
    return text.replace("\r\n", "\n").translate(_PLAIN)


def _is_typed(lines: list[TextRow], name: str) -> bool:
    """Whether a file holds what would be typed, as when it comes from echo or the clipboard."""
    first = lines[0][1]
    has_factor = re.match(r"[-+.\de/\s*\u00d7\u00b7]*+[\[\\]", first)
    if has_factor or is_printout(f"{first}\n"):
        return True
    if len(lines) > 1 or ";" not in first:
        return False
    parts = [part.strip() for part in first.split(";")]
    if all(map(_COMMA_PAIR.fullmatch, parts)):
        raise CnnError(
            f"{name}: '{parts[0][:30]}' could be a decimal number or a row of two",
            "Write decimals with a point, and each row on its own line.",
        )
    return all(" " in part or part.count(",") > 1 for part in parts if part)


def _splitter(lines: list[TextRow]) -> Splitter:
    """How this file's lines become cells, without the empty columns on a spreadsheet's sides."""
    separator = _separator([line for _, line in lines])
    split = partial(_delimited_cells, separator) if separator else _loose_cells
    margin = MOST_VALUES
    for line in lines:
        margin = min(margin, next((index for index, cell in enumerate(split(*line)) if cell), 0))
        if not margin:
            break
    if separator:
        _refuse_thousands(lines, split, separator)

    def cells(place: str, line: str) -> list[str]:
        found = split(place, line)[margin:]
        while found and not found[-1]:
            found.pop()
        if separator and "," in line:
            # Where commas do not separate cells they are decimal.
            return [_with_point(cell) for cell in found]
        return found

    return cells


def _with_point(cell: str) -> str:
    return cell.replace(",", ".") if cell.count(",") == 1 and "." not in cell else cell


def _separator(lines: list[str]) -> str | None:
    """The character between cells, or None if both commas and white space separate them."""
    # A semicolon that only ends rows, as in MATLAB, separates nothing.
    inner = "\n".join(line.strip().rstrip(";") for line in lines)
    if ";" in inner:
        return ";"
    if '"' in inner:
        return "\t" if "\t" in inner else ","
    if "\t\t" in inner or any(line.startswith("\t") or line.endswith("\t") for line in lines):
        # A spreadsheet's range with empty cells, which splitting at white space would lose.
        gaps = {tuple(not cell for cell in line.split("\t")) for line in lines}
        if len(gaps) > 1 and len(set(map(len, gaps))) == 1:
            return "\t"
    # The space in a cell such as 4 000 groups thousands, and must not split it.
    is_loose = re.search(r",\s|\S(?!(?<=\d) \d{3}\b) ++\S|\t\t", inner) if "\t" in inner else True
    return None if is_loose else "\t"


def _delimited_cells(separator: str, place: str, line: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise CnnError(f"{place}: {error}") from None
    return [cell.strip() for cell in cells]


def _loose_cells(place: str, line: str) -> list[str]:
    """Cells split by commas or white space."""
    words = line.strip().rstrip(";").split()
    if "," not in line:
        return words
    pairs = [word for word in words if "," in word]
    if len(words) > 1 and all(map(_COMMA_PAIR.fullmatch, pairs)):
        raise CnnError(
            f"{place}: '{pairs[0][:30]}' could be one number or two", "Write decimals with a point."
        )
    joined = ",".join(" ".join(words).replace(" ,", ",").replace(", ", ",").split())
    return joined.removesuffix(",").split(",")


def _refuse_thousands(lines: list[TextRow], split: Splitter, separator: str) -> None:
    """A cell such as 1,100 or 1.100 is refused unless the others show that its mark is decimal."""

    def cells(mark: str) -> Iterator[tuple[str, str]]:
        rows = ((place, split(place, line)) for place, line in lines if mark in line)
        return ((place, cell) for place, row in rows for cell in row if mark in cell)

    def has_decimal(mark: str) -> bool:
        return not all(_GROUPED[mark].fullmatch(cell) for _, cell in cells(mark))

    doubtful: Iterator[tuple[str, str]]
    if has_decimal(","):
        doubtful = (it for it in cells(".") if _GROUPED["."].fullmatch(it[1]))
    elif next(cells(","), None):
        doubtful = cells(",")
    elif not has_decimal(".") and any(cell.lstrip("-").isdigit() for _, cell in cells("")):
        # Points may group thousands: semicolons suggest decimal commas, and a program that drops
        # the zeros of 2.000 would also have dropped those of 1.100.
        doubtful = (it for it in cells(".") if separator == ";" or it[1].endswith("0"))
    else:
        return
    if found := next(doubtful, None):
        place, cell = found
        whole, decimal = re.sub("[,.]", "", cell), cell.replace(",", ".")
        raise CnnError(
            f"{place}: {cell} could be {whole} or {decimal}", f"Write {whole}, or {decimal}0."
        )


def _matrix(channels: list[list[TextRow]], split: Splitter, name: str) -> np.ndarray:
    if not all(channels):
        raise CnnError(f"{name} has {'an empty channel' if any(channels) else 'no numbers'}")
    height, width = len(channels[0]), len(split(*channels[0][0]))
    check_limit(name, len(channels) * height * width, MOST_VALUES, "numbers")
    values = array("d")
    for index, lines in enumerate(channels, 1):
        if len(lines) != height:
            raise CnnError(
                f"{name}: channel {index} has {len(lines)} rows, but the first has {height}"
            )
        for place, line in lines:
            row = _row(place, line, split(place, line))
            if len(row) != width:
                raise CnnError(
                    f"{place}: its length is {len(row)}, but the first row's is {width}",
                    "Make every row as long.",
                )
            values.extend(row)
    if not values:
        raise CnnError(f"{name} has no numbers")
    return np.frombuffer(values).reshape(-1, height, width).transpose(1, 2, 0)


def _row(place: str, line: str, cells: list[str]) -> list[float]:
    if "_" not in line:
        with suppress(ValueError):
            return list(map(float, cells))
    try:
        return [number(cell, place) for cell in cells]
    except CnnError as error:
        words = ", line " in place and re.search("[a-df-z]{2}", line)
        raise CnnError(error.message, "Start a title or header with #." if words else "") from None
