"""The values that an op's settings may take, whether typed, stored or imported."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any, NamedTuple

from cnn_cli.errors import CnnError, suggest
from cnn_cli.geometry import MAX_SIZE, PADDING_NAMES
from cnn_cli.graph.ops.base import OPS, Op


def _whole(value: object, least: int = 1) -> bool:
    return type(value) is int and least <= value <= MAX_SIZE


def _wholes(value: object, counts: tuple[int, ...], least: int = 1) -> bool:
    if isinstance(value, tuple):
        return len(value) in counts and all(_whole(item, least) for item in value)
    return _whole(value, least)


def _are_channels(value: object) -> bool:
    if not isinstance(value, tuple) or not all(_whole(item, least=0) for item in value):
        return False
    return 0 < len(set(value)) == len(value)


class _Rule(NamedTuple):
    wanted: str
    accepts: Callable[[Any], bool]


_COUNT = _Rule(f"a whole number from 1 to {MAX_SIZE:,}", _whole)
_SIZE = _Rule(f"{_COUNT.wanted} or a pair such as 3x5", lambda value: _wholes(value, (2,)))
_SWITCH = _Rule("True or False", lambda value: type(value) is bool)
_RULES = {
    **dict.fromkeys(("filters", "groups", "units", "heads", "factor", "n"), _COUNT),
    **dict.fromkeys(("size", "stride", "dilation"), _SIZE),
    **dict.fromkeys(("bias", "ceil", "count_pad"), _SWITCH),
    "pad": _Rule(
        f"same, valid, full, or 1, 2 or 4 whole numbers from 0 to {MAX_SIZE:,}",
        lambda value: value in PADDING_NAMES or _wholes(value, (2, 4), least=0),
    ),
    "output_pad": _Rule("a whole number from 0", lambda value: _whole(value, least=0)),
    "channels": _Rule("different channel numbers in brackets, such as (2,0,1)", _are_channels),
    "slope": _Rule("from 0 to 1", lambda v: type(v) in (int, float) and 0 <= v <= 1),
    "init": _Rule("a number", lambda v: type(v) in (int, float) and abs(v) <= MAX_SIZE),
    "eps": _Rule("above 0 and at most 1", lambda v: type(v) in (int, float) and 0 < v <= 1),
    "p": _Rule("at least 0 and below 1", lambda v: type(v) in (int, float) and 0 <= v < 1),
}


def check_setting(kind: str, name: str, value: object) -> None:
    if name == "mode":
        if value not in (choices := OPS[kind].choices):
            raise CnnError(f"{kind} has no mode '{str(value)[:40]}'", suggest(str(value), choices))
    elif not _RULES[name].accepts(value):
        misspelt = name == "pad" and isinstance(value, str)
        raise CnnError(
            f"{kind}'s {name} must be {_RULES[name].wanted}, not {str(value)[:40]}",
            suggest(str(value), PADDING_NAMES) if misspelt else "",
        )


def check_settings(op: Op) -> None:
    for field in fields(op):
        if (value := getattr(op, field.name)) is not None or field.default is not None:
            check_setting(op.kind, field.name, value)
