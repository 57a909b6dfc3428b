"""Matrices as text: typed on the command line, or saved by hand or from a spreadsheet."""

import csv
import re
from collections.abc import Sequence

import numpy as np

from cnn_cli.errors import CnnError

SEPARATORS = {"txt": " ", "csv": ",", "tsv": "\t"}

Row = tuple[str, list[str]]
"""Where it is, for messages, and its cells."""

_PLAIN = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-")
    | dict.fromkeys("\u00a0\u2009\u202f", " ")
)
_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
_CHANNEL_HEADING = re.compile(r"\s*(\||# channel \d+(: .*)?)\s*")
# A spreadsheet's #N/A or #DIV/0! is a cell, and taking it for a comment would drop its row.
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?]).*")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_COMMA_PAIR = re.compile(r"[-+]?\d+,\d+")


def decode(data: bytes, name: str) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise CnnError(f"{name} is not UTF-8 text", "Save it as UTF-8.") from error


def number(text: str, place: str) -> float:
    """A decimal number or a fraction."""
    parts = [part.strip() for part in text.translate(_PLAIN).split("/")]
    if len(parts) > 2 or not all(map(_NUMBER.fullmatch, parts)):
        shown = text if len(text) < 30 else f"{text[:27]}..."
        problem = f"'{shown}' is not a number" if text else "a value is missing"
        raise CnnError(f"{place}: {problem}")
    if len(parts) == 1:
        return float(parts[0])
    if float(parts[1]) == 0:
        raise CnnError(f"{place}: {text} divides by zero")
    return float(parts[0]) / float(parts[1])


def parse_typed(text: str, name: str) -> np.ndarray:
    """HxWxC, from rows split by `;` and channels by `|`, or from nested brackets."""
    text = text.translate(_PLAIN)
    if text.count("[") != text.count("]"):
        raise CnnError(f"{name} has a bracket without its partner")
    text = re.sub(r"\][\s,]*\][\s,]*\[\s*\[", "|", text)
    text = re.sub(r"[\[\]]", " ", re.sub(r"\][\s,]*\[", ";", text))
    channels = []
    for part in text.split("|"):
        lines = [line.strip() for line in re.split(r"[;\n]", part) if line.strip()]
        places = (f"{name}, row {index}" for index in range(1, len(lines) + 1))
        channels.append([(p, _loose_cells(line, p)) for p, line in zip(places, lines, strict=True)])
    return _matrix(channels, name)


def parse_file(text: str, name: str) -> np.ndarray:
    """HxWxC, from a row a line; a line `# channel N` or `|` starts a channel."""
    sections: list[list[tuple[str, str]]] = [[]]
    for index, line in enumerate(text.translate(_PLAIN).splitlines(), 1):
        content = _COMMENT.sub("", line)
        if _CHANNEL_HEADING.fullmatch(line):
            sections.append([])
        elif content.strip(',;"\t \x1a') and not content.startswith("sep="):
            sections[-1].append((f"{name}, line {index}", content))
    lines = [line for section in sections for _, line in section]
    if _is_typed(lines, name):
        return parse_typed("\n".join(lines), name)
    channels = [_split(section) for section in sections if section]
    return _matrix(channels or [[]], name)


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
        lines += [separator.join(map(format_number, row)) for row in channel.tolist()]
        blocks.append("\n".join(lines) + "\n")
    return "\n".join(blocks)


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Cells in right-aligned columns."""
    width = max(len(cell) for row in rows for cell in row)
    return [" ".join(cell.rjust(width) for cell in row) for row in rows]


def _is_typed(lines: list[str], name: str) -> bool:
    """Whether a file holds what would be typed, as when it comes from echo."""
    if len(lines) != 1:
        return bool(lines) and lines[0].lstrip().startswith("[")
    parts = [part.strip() for part in lines[0].split(";")]
    if len(parts) > 1 and all(map(_COMMA_PAIR.fullmatch, parts)):
        raise CnnError(
            f"{name}: '{parts[0]}' could be a decimal number or a row of two",
            "Write decimals with a point, and each row on its own line.",
        )
    return "[" in lines[0] or (len(parts) > 1 and all(" " in part for part in parts if part))


def _split(lines: list[tuple[str, str]]) -> list[Row]:
    # A semicolon that only ends rows, as in MATLAB, separates nothing.
    inner = "\n".join(line.strip().rstrip(";") for _, line in lines)
    if ";" in inner:
        separator = ";"
    elif '"' in inner:
        separator = "\t" if "\t" in inner else ","
    elif "\t" in inner and not re.search(r",\s|\S +\S|\t\t", inner):
        separator = "\t"
    else:
        return _trim([(p, _loose_cells(line.strip().rstrip(";"), p)) for p, line in lines])
    rows = [
        (place, next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
        for place, line in lines
    ]
    return _decimal_points(_trim(rows))


def _loose_cells(line: str, place: str) -> list[str]:
    """Cells split by commas or white space."""
    words = line.split()
    pairs = [word for word in words if "," in word]
    if len(words) > 1 and pairs and all(map(_COMMA_PAIR.fullmatch, pairs)):
        raise CnnError(
            f"{place}: '{pairs[0]}' could be one number or two", "Write decimals with a point."
        )
    return re.split(r"\s*,\s*|\s+", line.removesuffix(",").rstrip())


def _trim(rows: list[Row]) -> list[Row]:
    """Without the empty columns that a spreadsheet leaves on either side."""
    rows = [(place, [cell.strip() for cell in cells]) for place, cells in rows]
    used = [[index for index, cell in enumerate(cells) if cell] or [0] for _, cells in rows]
    first = min(columns[0] for columns in used)
    return [
        (place, cells[first : columns[-1] + 1])
        for (place, cells), columns in zip(rows, used, strict=True)
    ]


def _decimal_points(rows: list[Row]) -> list[Row]:
    """Where commas do not separate cells they are decimal, unless all could group thousands."""
    marked = [(place, cell) for place, cells in rows for cell in cells if "," in cell]
    if marked and all(_GROUPED.fullmatch(cell) for _, cell in marked):
        place, cell = marked[0]
        raise CnnError(
            f"{place}: {cell} could be {cell.replace(',', '')} or {cell.replace(',', '.')}",
            "Write decimals with a point, and do not group thousands.",
        )
    return [
        (place, [re.sub(r"^([^.,]*),([^.,]*)$", r"\1.\2", cell) for cell in cells])
        for place, cells in rows
    ]


def _matrix(channels: list[list[Row]], name: str) -> np.ndarray:
    if not all(channels):
        raise CnnError(
            f"{name} has an empty channel" if any(channels) else f"{name} has no numbers"
        )
    width = len(channels[0][0][1])
    planes = []
    for index, rows in enumerate(channels, 1):
        if len(rows) != len(channels[0]):
            raise CnnError(
                f"{name}: channel {index} has {len(rows)} rows, but the first has "
                f"{len(channels[0])}"
            )
        planes.append([_row(place, cells, width) for place, cells in rows])
    return np.array(planes, np.float64).transpose(1, 2, 0)


def _row(place: str, cells: list[str], width: int) -> list[float]:
    try:
        values = [number(cell, place) for cell in cells]
    except CnnError as error:
        words = re.search(r"[a-df-z]{2}", " ".join(cells)) and ", line " in place
        raise CnnError(error.message, "Start a title or header with #." if words else "") from None
    if len(values) != width:
        raise CnnError(
            f"{place}: its length is {len(values)}, but the first row's is {width}",
            "Make every row as long.",
        )
    return values
