"""How an option is declared, and how its text becomes a checked value.

An option is a parameter of a command's function, or a field of a settings class, such as

    epochs: Annotated[int | None, Option("Passes over the data.", "N", min=1)] = None

A parameter whose type is a settings class stands for all of that class's options.
"""

import inspect
import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, Union, get_args, get_origin

from cnn_cli.errors import UsageError, suggest

T = TypeVar("T")

_NUMBERS = {int: "a whole number", float: "a number"}
_BOUNDS = (
    ("min", operator.ge, "at least"),
    ("gt", operator.gt, "above"),
    ("max", operator.le, "at most"),
    ("lt", operator.lt, "below"),
)


class Option(NamedTuple):
    help: str
    metavar: str | None = None
    flags: str = ""
    """Split by spaces. By default the one flag is the parameter's name."""
    positional: bool = False
    min: float | None = None
    max: float | None = None
    gt: float | None = None
    lt: float | None = None
    parse: Callable[[str, str], Any] | None = None
    """Takes the flag and its text. Needed unless the type is a number, text, a path or a choice."""
    complete: Callable[[], list[str]] | None = None
    """Gives the words that the shell offers. If none fits, the shell offers files."""


class Parameter(NamedTuple):
    """An option, with the name, type and default that it was declared with."""

    name: str
    type: Any
    """Without `| None`."""
    default: Any
    option: Option

    @property
    def flags(self) -> list[str]:
        return self.option.flags.split() or [flag_of(self.name)]

    def read(self, text: Any) -> Any:
        if self.option.parse:
            return self.option.parse(self.flags[0], text)
        try:
            return self._convert(text)
        except ValueError as error:
            flags = " / ".join(f"'{flag}'" for flag in self.flags)
            raise UsageError(" ".join(f"Invalid value for {flags}: {error}".split())) from None

    def _convert(self, text: Any) -> Any:
        if get_origin(self.type) is Literal:
            choices = {str(choice): choice for choice in get_args(self.type)}
            if text.lower() not in choices:
                raise ValueError(f"'{text}' is not a choice. {suggest(text, choices)}")
            return choices[text.lower()]
        if self.type not in _NUMBERS:
            return self.type(text)
        try:
            number = self.type(text)
        except ValueError:
            number = math.nan
        if not -math.inf < number < math.inf:
            raise ValueError(f"'{text}' is not {_NUMBERS[self.type]}.")
        for name, holds, wording in _BOUNDS:
            bound = getattr(self.option, name)
            if bound is not None and not holds(number, bound):
                raise ValueError(f"it must be {wording} {bound:,}, not {text}.")
        return number


def flag_of(name: str) -> str:
    return "--" + name.rstrip("_").replace("_", "-")


def parameters(target: Callable[..., Any]) -> list[Parameter]:
    """Every option of a function or a settings class, in the order of declaration."""
    found = []
    for member in _members(target).values():
        found += [member] if isinstance(member, Parameter) else parameters(member)
    return found


def read_arguments(target: Callable[..., Any], texts: Mapping[str, Any]) -> dict[str, Any]:
    """The checked arguments for `target`. An option without a text keeps its default."""
    arguments = {}
    for name, member in _members(target).items():
        if not isinstance(member, Parameter):
            arguments[name] = read_settings(member, texts)
        elif texts.get(name) is not None:
            arguments[name] = member.read(texts[name])
    return arguments


def read_settings(settings_class: Callable[..., T], texts: Mapping[str, Any]) -> T:
    return settings_class(**read_arguments(settings_class, texts))


@cache
def _members(target: Callable[..., Any]) -> dict[str, Any]:
    """The parameters of `target` that are options, and those that are settings classes."""
    members = {}
    for name, declared in inspect.signature(target).parameters.items():
        annotation = declared.annotation
        if get_origin(annotation) is Annotated:
            kind, option = get_args(annotation)
            kind = get_args(kind)[0] if get_origin(kind) in (Union, UnionType) else kind
            members[name] = Parameter(name, kind, declared.default, option)
        elif is_dataclass(annotation) or hasattr(annotation, "_fields"):
            members[name] = annotation
    return members
