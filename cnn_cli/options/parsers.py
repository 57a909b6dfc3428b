"""Sizes and paddings as they are typed. Each function takes the flag, to name it in errors."""

import re

from cnn_cli.errors import UsageError, suggest
from cnn_cli.geometry import MAX_SIZE, PADDING_NAMES, Padding, Pair


def parse_sizes(flag: str, text: str, forms: tuple[str, ...], least: int = 1) -> tuple[int, ...]:
    """Whole numbers split by x or commas, as many as in one of `forms`, such as "HxW"."""
    parts = [part.strip() for part in re.split("[x,\u00d7]", text.lower().strip("()[] "))]
    if len(parts) not in {len(re.split("[x,]", form)) for form in forms} or not all(
        re.fullmatch(r"-?\d{1,30}", part) for part in parts
    ):
        raise UsageError(f"{flag} takes {' or '.join(forms)} in whole numbers, not '{text}'")
    sizes = tuple(map(int, parts))
    if not all(least <= size <= MAX_SIZE for size in sizes):
        raise UsageError(f"{flag} must be from {least} to {MAX_SIZE:,}, not {text}")
    return sizes


def parse_pair(flag: str, text: str) -> Pair:
    sizes = parse_sizes(flag, text, ("N", "HxW"))
    return sizes[0], sizes[-1]


def parse_input_size(flag: str, text: str) -> tuple[int, ...]:
    sizes = parse_sizes(flag, text, ("N", "HxW", "HxWxC"))
    return sizes * 2 if len(sizes) == 1 else sizes


def parse_padding(flag: str, text: str) -> Padding:
    if text.lower() in PADDING_NAMES:
        return text.lower()
    if text.isalpha():
        raise UsageError(f"unknown {flag} '{text}'", suggest(text, PADDING_NAMES))
    sizes = parse_sizes(flag, text, ("N", "HxW", "TOP,BOTTOM,LEFT,RIGHT"), least=0)
    return sizes[0] if len(sizes) == 1 else sizes
