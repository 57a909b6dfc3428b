"""Deciding where each result goes, and in which format, before anything is written."""

import os
import sys
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cnn_cli.errors import CnnError, UsageError, suggest
from cnn_cli.filtering.reading import PICTURE_FORMATS, SUFFIX_FORMATS, TYPED, sniff
from cnn_cli.filtering.settings import FilterSettings
from cnn_cli.io.files.atomic import is_special, names_folder
from cnn_cli.io.files.contents import contents
from cnn_cli.io.files.inputs import STDIN, Input, Inputs, gather
from cnn_cli.io.files.results import mark_if_inside
from cnn_cli.io.images.formats import HEADER_BYTES
from cnn_cli.io.images.streams import Piped, split
from cnn_cli.io.matrices.notation import looks_typed
from cnn_cli.io.matrices.text import SEPARATORS

# Results are never 1-bit, and nothing writes HEIC.
_WRITTEN = {
    suffix[1:]: format
    for suffix, format in SUFFIX_FORMATS.items()
    if format != "heic" and suffix != ".pbm"
}
_STDIN_DESCRIPTOR = 0
_USUAL = ("png", "jpg", "tiff", "webp", "gif", "bmp", "ppm", "avif", "npy", "csv", "txt")
_FOLDS_NAMES = sys.platform in ("darwin", "win32")
"""Whether names that differ only in case, or in how an accent is spelt, are usually one file."""


class Target(NamedTuple):
    path: Path | None
    """None for stdout."""
    derived: bool = False
    """Whether cnn made up the name from the input's."""


class WorkItem(NamedTuple):
    input: Input
    data: bytes | np.ndarray | Piped | None
    """The input, if it is typed, is in memory or can be read only once."""
    input_format: str
    format: str
    targets: list[Target]
    """One for each map, or one for them all."""


def plan(
    arguments: Sequence[str], files_from: str | None, settings: FilterSettings
) -> tuple[list[WorkItem], Inputs]:
    if settings.output == "":
        raise UsageError("-o is empty", "Is a shell variable unset?")
    folder = output_folder(settings)
    inputs = gather(arguments, files_from, [folder] if folder else [])
    if inputs.folders and settings.output is None:
        raise UsageError(f"{inputs.folders[0]} is a folder", "Name a folder for results: -o out/")
    if settings.relative_to is not None and folder is None:
        raise UsageError("--relative-to needs a folder for results", "Add one: -o out/")
    items = [_work_item(each, settings, folder) for each in inputs.files]
    _check_names(items, settings)
    if folder and len(items) > 1:
        _check_writable(folder, items, settings)
    items = _protect_inputs(items, settings)
    files = (it.input.name for it in items if it.data is None and not it.input.problem)
    if folder and (sources := {os.path.dirname(it) for it in files if os.path.isfile(it)}):
        mark_if_inside(folder, {*sources, *inputs.folders, *filter(None, [settings.relative_to])})
    return items, inputs


def output_folder(settings: FilterSettings) -> Path | None:
    if settings.output is None or settings.output == STDIN:
        return None
    return Path(settings.output) if names_folder(settings.output) else None


def _work_item(input: Input, settings: FilterSettings, folder: Path | None) -> WorkItem:
    input, data, input_format = _identify(input)
    stream = data is not None
    output = settings.output or STDIN
    file = None if folder or output == STDIN else Path(output)
    format = _format(input_format, file, settings)
    if file:
        return WorkItem(input, data, input_format, format, [Target(file)])
    printed = input_format in SEPARATORS and format in SEPARATORS
    if folder is None and (settings.output == STDIN or stream or printed):
        format = "txt" if printed and not settings.format else format
        return WorkItem(input, data, input_format, format, [Target(None)])
    if input.problem:
        return WorkItem(input, data, input_format, format, [])
    if settings.relative_to is not None and input.path and not stream:
        input = input._replace(relative=_below(input.path, settings.relative_to))
    base = input.path if folder is None else folder / input.relative
    assert base is not None
    names = ["sheet"] if settings.sheet else settings.map_names
    if len(settings.chains) == 1 and format not in PICTURE_FORMATS:
        names = [settings.chains[0].name]  # One layer's maps are stacked into one array.
    tags = [""] if folder and len(names) == 1 else [f"_{name}" for name in names]
    suffix = _suffix(base, format, settings)
    targets = [Target(base.with_name(f"{base.stem}{tag}{suffix}"), True) for tag in tags]
    return WorkItem(input, data, input_format, format, targets)


def _below(path: Path, top: str) -> Path:
    """`path` relative to `top`. Links are not followed, so results mirror the names as typed."""
    place = Path(os.path.abspath(path))
    if Path(os.path.abspath(top)) not in place.parents:
        raise UsageError(f"{path} is not below {top}", "Give --relative-to a folder that holds it.")
    return place.relative_to(os.path.abspath(top))


def _identify(input: Input) -> tuple[Input, bytes | Piped | None, str]:
    """The input, its data if that had to be read already, and the format that it seems to have."""
    path = input.path
    if path and looks_typed(input.name):
        return input._replace(relative=Path("matrix")), os.fsencode(input.name), TYPED
    if input.problem:
        return input, None, "png"
    if path is None or is_special(path):
        first = next(pictures := split(input))
        return input, Piped(first, pictures), sniff(first)
    if format := SUFFIX_FORMATS.get(path.suffix.lower()):
        return input, None, format
    # If this fails, so will reading it later, which reports the error.
    with suppress(OSError):
        return input, None, sniff(contents(path, HEADER_BYTES))
    return input, None, "png"


def _format(input_format: str, file: Path | None, settings: FilterSettings) -> str:
    """The format to write: that of --format, or else of -o's file, or else of the input."""
    format = {"heic": "jpeg", TYPED: "txt"}.get(input_format, input_format)
    if name := settings.format or (file and _extension(file)):
        if (name := name.lower().removeprefix(".")) not in _WRITTEN:
            raise UsageError(f"cnn does not write '{name}' files", suggest(name, _USUAL))
        format = _WRITTEN[name]
    if not settings.sheet or format in PICTURE_FORMATS:
        return format
    if settings.format or file:
        raise UsageError(f"--sheet draws a picture, which .{format} cannot hold", "Write a .png.")
    return "png"


def _extension(path: Path) -> str:
    """It may be empty only for a device or a pipe."""
    extension = path.suffix.lower()[1:]
    if extension not in _WRITTEN and is_special(path):
        return ""
    if not extension and not str(path).startswith("/dev/"):
        hint = f"Add one such as .png, or write {path}/ for a folder."
        raise UsageError(f"-o {path} has no extension", hint)
    return extension


def _suffix(input: Path, format: str, settings: FilterSettings) -> str:
    if settings.format:
        return f".{settings.format.lower().removeprefix('.')}"
    if _WRITTEN.get(input.suffix.lower()[1:]) == format:
        return input.suffix
    if input.suffix.lower() == ".pbm":
        return ".pgm"
    return next(f".{name}" for name in _WRITTEN if _WRITTEN[name] == format)


def _check_names(items: list[WorkItem], settings: FilterSettings) -> None:
    maps = len(settings.map_names)
    owners: dict[str, WorkItem] = {}
    real_folder = cache(os.path.realpath)

    def real_path(path: Path) -> str:
        """As os.path.realpath, but each folder is resolved only once."""
        if os.path.islink(path):
            return os.path.realpath(path)
        folder, name = os.path.split(path)
        return os.path.join(real_folder(folder), name)

    for item in items:
        if len(item.targets) == 1 < maps and item.format in PICTURE_FORMATS and not settings.sheet:
            raise UsageError(
                f"{maps} maps do not fit in one picture",
                "Add --sheet, or give -o a folder/ or a .npy file.",
            )
        for target in item.targets:
            if target.path is None and item.format in SEPARATORS:
                continue
            key = real_path(target.path) if target.path else STDIN
            if _FOLDS_NAMES:
                key = unicodedata.normalize("NFD", key).casefold()
            if key in owners:
                raise _clash(owners[key], item, target, bool(output_folder(settings)))
            owners[key] = item


def _clash(first: WorkItem, second: WorkItem, target: Target, to_folder: bool) -> UsageError:
    both, hint = f"{first.input.label} and {second.input.label}", "Give each its own -o."
    if first is second:
        both = "two kernels"
        hint = "Add --sheet, or save typed kernels as files with different names."
    elif first.input.name == second.input.name:
        return UsageError(f"{first.input.label} is given twice, by name or within a folder")
    elif not target.derived:
        hint = "Give -o a folder/."
    elif to_folder and Path(first.input.name).parent != Path(second.input.name).parent:
        hint = "To keep their subfolders, add --relative-to DIR, a folder above them."
    return UsageError(f"{both} would both be written to {target.path or 'stdout'}", hint)


def _check_writable(folder: Path, items: list[WorkItem], settings: FilterSettings) -> None:
    """If no result can be written, report that once instead of once for every input."""
    problem = None
    for target in (each for item in items for each in item.targets if not is_done(each, settings)):
        assert target.path is not None
        parents = target.path.parents
        nearest = next(filter(os.path.lexists, parents), parents[-1])
        if not os.path.isdir(nearest):
            problem = f"{nearest} is not a folder"
        elif not os.access(nearest, os.W_OK | os.X_OK):
            problem = f"{nearest} is not writable"
        else:
            return
    if problem:
        raise CnnError(f"cannot write to {folder}/: {problem}", "Choose another -o.")


def _identity(path: Path | int | None) -> tuple[int, int | str] | None:
    """Equal for two names of one file. Some network drives number every file 0."""
    if path is None or not os.path.isfile(path):
        return None
    status = os.stat(path)
    return status.st_dev, status.st_ino or os.path.realpath(str(path))


def _protect_inputs(items: list[WorkItem], settings: FilterSettings) -> list[WorkItem]:
    """The items, with those that would overwrite an input or a kernel marked as failed."""
    kernels = [kernel.path for chain in settings.chains for kernel in chain.kernels]
    inputs = [item.input.path or _STDIN_DESCRIPTOR for item in items]
    read = {_identity(path) for path in (*kernels, *inputs)} - {None}
    checked = []
    for item in items:
        if clashes := [each.path for each in item.targets if _identity(each.path) in read]:
            message = f"{clashes[0]} is an input, so it is not overwritten"
            problem = CnnError(message, "Choose another -o.")
            item = item._replace(input=item.input._replace(problem=problem), data=None)
        checked.append(item)
    return checked


def is_done(target: Target, settings: FilterSettings) -> bool:
    return settings.skip_existing and target.path is not None and os.path.isfile(target.path)


def is_stream(target: Target) -> bool:
    """Whether it is stdout, a device or a pipe, where what is written cannot be undone."""
    return target.path is None or is_special(target.path)
