"""The Python API's keywords, read as the flags of the same names."""

from functools import cache
from typing import Any

import typer

from cnn_cli.cli.main import build
from cnn_cli.cli.typer_internals import convert_plainly
from cnn_cli.errors import UsageError


def read_keywords(command: str, **keywords: Any) -> dict[str, Any]:
    """What the command's function would be called with: the same checks, the same defaults."""
    flags = []
    options = _parser(command).params
    switches = {name for it in options if getattr(it, "is_flag", False) for name in it.opts}
    for name, value in keywords.items():
        flag = "--" + name.rstrip("_").replace("_", "-")
        # NumPy's arrays and scalars become Python's own.
        value = value.tolist() if hasattr(value, "tolist") else value
        if flag in switches and value in (0, 1):
            flags += [flag] * int(value)
        elif isinstance(value, tuple | list):
            flags += [f"{flag}={_word(value)}"] if value else []
        elif value is not None and value is not False:
            flags.append(flag if value is True else f"{flag}={value}")
    try:
        return _parser(command).make_context(command, flags).params
    except typer.TyperException as error:
        raise UsageError(" ".join(error.format_message().split())) from None


def _word(value: Any) -> str:
    """A nested list, such as numpy.pad's pairs, is read flat."""
    return ",".join(map(_word, value)) if isinstance(value, tuple | list) else str(value)


@cache
def _parser(command: str) -> Any:
    group: Any = typer.main.get_command(build([command]))
    convert_plainly(group)
    return group.commands[command]
