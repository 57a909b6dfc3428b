"""Rewrite reference.md from each command's --help: python docs/make_reference.py"""

import os
import subprocess
import sys
from pathlib import Path

from cnn_cli.cli.main import COMMANDS

PAGE = Path(__file__).with_name("reference.md")
INTRODUCTION = """\
# Reference

`python docs/make_reference.py` writes this page from `--help`.
[Scripting](scripting.md) has what every command shares.
"""


def section(*words: str) -> str:
    shown = subprocess.check_output(
        [sys.executable, "-m", "cnn_cli", *words, "--help"],
        env=os.environ | {"COLUMNS": "100"},
        encoding="utf-8",
    )
    return f"\n## {' '.join(('cnn', *words))}\n\n```text\n{shown}```\n"


def page() -> str:
    return INTRODUCTION + section() + "".join(map(section, COMMANDS))


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
