"""A command's function, presented to Typer with one parameter for each of its options."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import typer

from cnn_cli.cli.startup import lasting_imports
from cnn_cli.geometry import MAX_SIZE
from cnn_cli.options.declaration import Parameter, parameters, read_arguments


def for_typer(function: Callable[..., None], listed_before: Mapping[str, str]) -> Any:
    """In help, each option named in `listed_before` moves to just before the one it maps to."""

    def command(context: typer.Context, **texts: Any) -> None:
        # Some options import NumPy to read their text.
        with lasting_imports():
            arguments = read_arguments(function, texts)
        if "context" in function.__annotations__:
            arguments["context"] = context
        function(**arguments)

    options = {it.name: it for it in parameters(function)}
    names = [name for name in options if name not in listed_before]
    for name, following in listed_before.items():
        names.insert(names.index(following), name)
    context = inspect.signature(command).parameters["context"]
    signature = inspect.Signature([context, *(_declared(options[name]) for name in names)])
    vars(command)["__signature__"] = signature
    return command


def _declared(parameter: Parameter) -> inspect.Parameter:
    """Typer needs the type and the limits only to write help and to offer completions."""
    option = parameter.option
    kind, default = (str, None) if option.parse else (parameter.type, parameter.default)
    default = ... if default is inspect.Parameter.empty else default
    described: dict[str, Any] = {"help": option.help, "metavar": option.metavar}
    described |= {"gt": option.gt, "lt": option.lt, "autocompletion": option.complete}
    # A limit that nobody comes near would only clutter the help.
    if option.max != MAX_SIZE:
        described |= {"min": option.min, "max": option.max}
    if option.positional:
        info = typer.Argument(default, **described)
    else:
        info = typer.Option(default, *parameter.flags, **described)
    keyword = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(parameter.name, keyword, default=info, annotation=kind)
