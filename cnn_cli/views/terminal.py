"""Lines for people, on stderr, and for programs, on stdout."""

import os
import sys

from cnn_cli.errors import CnnError

# C0 and C1 controls move the cursor or start escape sequences; the rest reorder text.
_CONTROLS = [*range(0x20), *range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A)]
_VISIBLE = {code: ascii(chr(code))[1:-1] for code in _CONTROLS}


def plain(text: object) -> str:
    """Users' text on one line, with control characters spelt out so that it stays text."""
    return str(text).translate(_VISIBLE)


def on_terminal() -> bool:
    """Whether someone is watching stderr."""
    return sys.stderr.isatty()


def notice(*lines: str) -> None:
    for line in lines:
        print(_wrapped(plain(line)), file=sys.stderr)


def report(error: CnnError) -> None:
    """An error as one line: what, where, what to do."""
    text = f"{error.message.rstrip('.')}. {error.hint}" if error.hint else error.message
    line = _wrapped(f"error: {plain(text)}")
    if on_terminal() and not os.environ.get("NO_COLOR"):
        line = line.replace("error:", "\x1b[1;31merror:\x1b[0m", 1)
    print(line, file=sys.stderr)


def _wrapped(line: str) -> str:
    """A terminal would break a long line inside a word. A file or pipe gets the line whole."""
    if not on_terminal():
        return line
    from shutil import get_terminal_size
    from textwrap import fill

    width = get_terminal_size().columns
    return fill(line, width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)


def print_json(record: object) -> None:
    import json

    print(json.dumps(record, allow_nan=False), flush=True)
