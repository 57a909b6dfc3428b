"""The Python API's keywords, read as the text that their flags would be given."""

from collections.abc import Container, Mapping
from typing import Any

from cnn_cli.errors import UsageError, suggest
from cnn_cli.options.declaration import flag_of, parameters, read_settings


def read_keywords(
    keywords: Mapping[str, Any], *classes: type, without: Container[str] = ()
) -> list[Any]:
    """An instance of each settings class. None or an empty list leaves an option to its default."""
    accepted = [it for each in classes for it in parameters(each) if it.name not in without]
    by_flag = {flag: it for it in accepted for flag in "/".join(it.flags).split("/")}
    texts: dict[str, Any] = {}
    for keyword, value in keywords.items():
        if (flag := flag_of(keyword)) not in by_flag:
            raise UsageError(f"No such option: {flag}. {suggest(flag, by_flag)}")
        parameter, value = by_flag[flag], _without_numpy(value)
        if value in (None, [], ()):
            continue
        if parameter.type is bool:
            if value not in (True, False):
                raise UsageError(f"{keyword} is True or False, not {value}")
            # The second flag of a pair such as --bgr/--rgb means the opposite of the first.
            is_opposite = parameter.flags[0].endswith(f"/{flag}")
            texts[parameter.name] = bool(value) != is_opposite
        elif value is True:
            raise UsageError(f"Option '{flag}' requires an argument.")
        elif value is not False:
            texts[parameter.name] = as_text(value)
    return [read_settings(each, texts) for each in classes]


def as_text(value: Any) -> str:
    """A list or array is joined by commas, even a nested one such as numpy.pad's pairs."""
    value = _without_numpy(value)
    return ",".join(map(as_text, value)) if isinstance(value, tuple | list) else str(value)


def _without_numpy(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value
