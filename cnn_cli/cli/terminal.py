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


def notice(text: str) -> None:
    print(plain(text), file=sys.stderr)


def report(error: CnnError) -> None:
    """An error as one line: what, where, what to do."""
    coloured = on_terminal() and not os.environ.get("NO_COLOR")
    label = "\x1b[1;31merror:\x1b[0m" if coloured else "error:"
    text = f"{error.message.rstrip('.')}. {error.hint}" if error.hint else error.message
    print(label, plain(text), file=sys.stderr)


def print_json(record: object) -> None:
    import json

    print(json.dumps(record, allow_nan=False), flush=True)
