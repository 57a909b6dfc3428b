"""The errors that users see."""

from collections.abc import Iterable


class CnnError(Exception):
    """A job or one of its inputs failed: what and where, then what to do about it."""

    status = 1

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint


class UsageError(CnnError):
    """The command line itself is wrong."""

    status = 2


def suggest(word: str, choices: Iterable[str]) -> str:
    """A hint naming the nearest right spelling, or every choice when none is near."""
    from difflib import get_close_matches

    names = list(choices)
    if nearest := get_close_matches(word.lower(), names, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from {', '.join(names)}."
