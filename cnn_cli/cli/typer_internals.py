"""Every use of Typer's private parts, so a new release of Typer is checked against this file."""

from typing import Any

import typer


def complete_if_asked(command: Any) -> None:
    """Print the completions and exit, if a shell started this process to ask for them."""
    command._main_shell_completion({}, "cnn")


def leave_values_as_text(command: Any) -> None:
    """Typer would convert them with Pydantic, whose import triples a short command's time."""
    for parameter in command.get_params(typer.Context(command)):
        parameter._runtime_param = _Unconverted
        if parameter.param_type_name == "argument":
            # Help would show the argument's Python type.
            parameter.display_type_rich = lambda ctx: None
    for subcommand in getattr(command, "commands", {}).values():
        leave_values_as_text(subcommand)


class _Unconverted:
    @staticmethod
    def coerce(value: Any, param: Any, ctx: Any) -> Any:
        return value
