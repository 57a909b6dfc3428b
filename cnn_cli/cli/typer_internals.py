"""Every use of Typer's private parts, so a new release of Typer is checked against this file.

Typer converts typed words to values with Pydantic, whose import would triple a short command's
time. So plain types are converted here.
"""

import math
import operator
from pathlib import Path
from typing import Any

import typer

from cnn_cli.errors import suggest
from cnn_cli.geometry import MAX_SIZE

_NUMBERS = {int: "a whole number", float: "a number"}
_BOUNDS = (
    ("min", operator.ge, "at least"),
    ("gt", operator.gt, "above"),
    ("max", operator.le, "at most"),
    ("lt", operator.lt, "below"),
)
_OTHER_CHECKS = ("parser", "pattern", "min_length", "max_length", "exists", "resolve_path", "clamp")


def complete_if_asked(command: Any) -> None:
    """Print the completions and exit, if a shell started this process to ask for them."""
    command._main_shell_completion({}, "cnn")


def convert_plainly(command: Any) -> None:
    """Give each parameter of a plain type our converter. Typer builds its own for the rest."""
    for parameter in command.get_params(typer.Context(command)):
        described = parameter.type_descriptor
        plain = described.is_choice or described.item_type in (bool, int, float, str, Path)
        if plain and not any(getattr(described.parameter_info, name) for name in _OTHER_CHECKS):
            parameter._runtime_param = _Converter
            _declutter_help(parameter)
    for subcommand in getattr(command, "commands", {}).values():
        convert_plainly(subcommand)


def _declutter_help(parameter: Any) -> None:
    """Leave out of --help a limit that nobody meets, and an argument's Python type."""
    if parameter.max == MAX_SIZE:
        parameter.min = parameter.max = None
    if parameter.param_type_name == "argument":
        parameter.display_type_rich = lambda ctx: None


class _Converter:
    @staticmethod
    def coerce(value: Any, param: Any, ctx: Any) -> Any:
        described = param.type_descriptor
        try:
            if value is None:
                return None
            if described.is_variadic:
                return [_convert(item, described) for item in value]
            return _convert(value, described)
        except ValueError as error:
            raise typer.BadParameter(str(error), ctx, param) from error


def _convert(value: Any, described: Any) -> Any:
    kind = described.item_type
    if described.is_choice:
        choices = {str(getattr(choice, "value", choice)): choice for choice in described.choices}
        word = str(getattr(value, "value", value))
        if word.lower() not in choices and word not in choices:
            raise ValueError(f"'{word}' is not a choice. {suggest(word, choices)}")
        return choices[word if word in choices else word.lower()]
    if kind not in _NUMBERS:
        return kind(value)
    try:
        number = kind(value)
    except ValueError:
        number = math.nan
    if not -math.inf < number < math.inf:
        raise ValueError(f"'{value}' is not {_NUMBERS[kind]}.")
    for name, holds, wording in _BOUNDS:
        bound = getattr(described.parameter_info, name)
        if bound is not None and not holds(number, bound):
            raise ValueError(f"it must be {wording} {bound:,}, not {value}.")
    return number
