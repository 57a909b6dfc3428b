"""Matrices as NumPy, PyTorch, MATLAB, LaTeX and lecture notes print them, made into bare rows."""

import os
import re
from typing import NamedTuple

from cnn_cli.errors import CnnError

# Every repeat that could rescan a long run is possessive or bounded, which keeps time linear.
# None is compiled here, since most runs filter a picture and need none.
_NAME = r"[A-Za-z_][\w.]{0,40}"
_OPENING = rf"\s*+([\[({{$\\|\u2502\u239b\u23a1]|```|{_NAME}(\(:,:,1\))? ?=|{_NAME}\(\s*+([\[(]|$))"
_MATLAB_PAGE = rf"\n{_NAME}\(:,:,\d+\) ="
_MATLAB_SCALE = r"\s*+(1\.0+e[-+]\d+) \*\n"
_REWRITES = (
    (r"```\w*|\$|\\(left|right|hline|[,;!])", " "),
    (rf"\A\s*+{_NAME}(\(:,:,1\))? *+=", ""),
    (r"\\begin\{array\}\{[lcr| ]*+\}|\\begin\{[a-zA-Z]*matrix\}", "["),
    (r"\\end\{(array|[a-zA-Z]*matrix)\}", "]"),
    (r"\\[dt]?frac\{([^{}]*+)\}\{([^{}]*+)\}", r"\1/\2"),
    (r"\\\\", ";"),
    (r"&", " "),
    (r"\\times|\\cdot|[\u00d7\u00b7\u22c5]", "*"),
    # A call, such as np.array(..., dtype=int), stands for its first argument.
    (rf"\b{_NAME}\((?=\s*+[\[(])", "("),
    (r",\s*+(dtype|shape|device|grad_fn|requires_grad)=([^,()]|\([\d, ]*+\))*+", ""),
    (r"\A\s*+\(([-+.\d/]++)\)(?=[\s*]*+[\[({])", r"\1"),
)
_BRACKETS = str.maketrans("({)}", "[[]]")
_BAR = "[|\u2502\u239b-\u23a6]"
_BARRED = rf"{_BAR}.*{_BAR}"
_BEFORE = r"\s*+(?:([-+.\d][-+.\d/e]*+)\s*+(?:\.?\*)?\s*+)?"
_AFTER = r"\s*+(?:\.?([*/])\s*+([-+.\d][-+.\de]*+))?[\s;,]*+"
_INNERMOST = r"\[([^\[\]]*+)\]"
_SEPARATORS = str.maketrans("", "", " \t\n,;|")


class Bare(NamedTuple):
    rows: str
    """Split by `;` or newlines, and into channels by `|`."""
    factors: tuple[str, ...] = ()
    """What is written beside the matrix to multiply it."""
    divisor: str = "1"


def is_printout(text: str) -> bool:
    """Whether it opens as one of these notations does."""
    return bool(re.match(_OPENING, text) or re.match(_MATLAB_SCALE, text))


def looks_typed(argument: str) -> bool:
    """Whether an argument is a matrix, perhaps a faulty one, rather than a file's name."""
    starts_as_number = re.match(r"\s*+[-+\u2212\u2013]?(\.?\d|(nan|inf)\b)", argument)
    has_cells = re.search(r"[\s,;|\[]", argument) and re.search(r"\d|nan|inf", argument)
    names_file = re.search(r"(\.[A-Za-z]\w++|/)$", argument) or os.path.lexists(argument)
    return bool((starts_as_number or is_printout(argument)) and has_cells and not names_file)


def bare(text: str, name: str) -> Bare:
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    text = _without_bars(re.sub(_MATLAB_PAGE, "|", text)).translate(_BRACKETS)
    if scale := re.match(_MATLAB_SCALE, text):
        if "|" in text:
            raise CnnError(f"{name} has a scale for each page", "Print it after 'format short g'.")
        return Bare(text[scale.end() :], (scale[1],))
    if "..." in text or "\u2026" in text:
        raise CnnError(f"{name} has values left out (...)", "Save the array with numpy.save.")
    if re.search(r"Columns? \d", text):
        raise CnnError(f"MATLAB has split {name}'s columns", "Paste what mat2str gives.")
    if text.count("[") != text.count("]"):
        raise CnnError(f"{name} has a bracket without its partner")
    if "[" not in text:
        return Bare(text)
    start, stop = text.index("["), text.rindex("]") + 1
    before, after = re.fullmatch(_BEFORE, text[:start]), re.fullmatch(_AFTER, text[stop:])
    if not before or not after:
        stray = (text[stop:] if before else text[:start]).strip()
        raise CnnError(
            f"{name} has '{stray[:30]}' outside its brackets",
            "Only a factor may be there, as in 1/9 [1 1; 1 1].",
        )
    factors = before[1], after[2] if after[1] == "*" else None
    divisor = after[2] if after[1] == "/" else "1"
    return Bare(_unnested(text[start:stop], name), tuple(filter(None, factors)), divisor)


def _without_bars(text: str) -> str:
    """Rows that are drawn between bars, as in a Markdown table."""
    lines = [line.strip() for line in text.strip().split("\n")]
    if len(lines) < 2 or not all(re.fullmatch(_BARRED, line) for line in lines):
        return text
    rows = (re.sub(_BAR, " ", line) for line in lines)
    return "\n".join(row for row in rows if row.strip("-: "))


def _unnested(text: str, name: str) -> str:
    """The innermost brackets hold rows, and those around them channels."""
    first, *parts = re.split(_INNERMOST, text)
    depth = len(opening := first.translate(_SEPARATORS))
    uneven = CnnError(f"{name}'s brackets are nested unevenly", "Write [[1, 2], [3, 4]].")
    if not parts or opening != "[" * depth or parts[-1].translate(_SEPARATORS) != "]" * depth:
        raise uneven
    channels = [[parts[0]]]
    for gap, row in zip(parts[1::2], parts[2::2], strict=False):
        closed = gap.count("]")
        if closed > depth or gap.translate(_SEPARATORS) != "]" * closed + "[" * closed:
            raise uneven
        if closed > 1:
            raise CnnError(
                f"{name} has more than three dimensions",
                "Give each filter its own -k, or save them as .npy.",
            )
        if closed or "|" in gap:
            channels.append([])
        channels[-1].append(row)
    if any(len(rows) > 1 and ";" in "".join(rows) for rows in channels):
        raise CnnError(f"{name} is several matrices", "Put | between channels.")
    # NumPy wraps a long row, whereas in MATLAB's one pair of brackets a new line is a new row.
    return "|".join(
        ";".join(rows).replace("\n", " ") if depth or len(rows) > 1 else rows[0]
        for rows in channels
    )
