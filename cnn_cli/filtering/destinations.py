"""Where each result goes, settled before anything is written."""

import os
import sys
import unicodedata
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cnn_cli.errors import CnnError, UsageError, suggest
from cnn_cli.filtering.settings import FilterSettings
from cnn_cli.io.files.atomic import is_special, names_folder
from cnn_cli.io.files.inputs import STDIN, Input, Inputs, gather
from cnn_cli.io.files.results import mark_if_inside
from cnn_cli.io.images.streams import Piped
from cnn_cli.io.matrices.notation import looks_typed
from cnn_cli.io.matrices.text import SEPARATORS
from cnn_cli.io.sources import PICTURE_FORMATS, SUFFIX_FORMATS, TYPED, sniff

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


class Task(NamedTuple):
    input: Input
    data: bytes | np.ndarray | Piped | None
    """The input, if it is typed, is in memory or can be read only once."""
    input_format: str
    format: str
    targets: list[Target]
    """One for each map, or one for them all."""


def plan(
    arguments: Sequence[str], files_from: str | None, job: FilterSettings
) -> tuple[list[Task], Inputs]:
    if job.output == "":
        raise UsageError("-o is empty", "Is a shell variable unset?")
    folder = output_folder(job)
    inputs = gather(arguments, files_from, [folder] if folder else [])
    if inputs.folders and job.output is None:
        raise UsageError(f"{inputs.folders[0]} is a folder", "Name a folder for results: -o out/")
    if job.relative_to is not None and folder is None:
        raise UsageError("--relative-to needs a folder for results", "Add one: -o out/")
    tasks = [_task(each, job, folder) for each in inputs.files]
    _check_names(tasks, job)
    if folder and len(tasks) > 1:
        _check_writable(folder, tasks, job)
    tasks = _protect_inputs(tasks, job)
    if folder and (sources := _source_folders(tasks)):
        mark_if_inside(folder, {*sources, *inputs.folders, *filter(None, [job.relative_to])})
    return tasks, inputs


def output_folder(job: FilterSettings) -> Path | None:
    if job.output is None or job.output == STDIN:
        return None
    return Path(job.output) if names_folder(job.output) else None


def _source_folders(tasks: list[Task]) -> set[str]:
    """Those that hold the files to be filtered."""
    names = (it.input.name for it in tasks if it.data is None and not it.input.problem)
    return {os.path.dirname(name) for name in names if os.path.isfile(name)}


def _task(input: Input, job: FilterSettings, folder: Path | None) -> Task:
    input, data, input_format = _identify(input)
    stream = data is not None
    if folder is None and job.output is not None and job.output != STDIN:
        path = Path(job.output)
        format = _format(job, _named_format(path, job) or input_format)
        return Task(input, data, input_format, format, [Target(path)])
    format = _format(job, input_format)
    printed = input_format in SEPARATORS and format in SEPARATORS
    if folder is None and (job.output == STDIN or stream or printed):
        format = "txt" if printed and not job.format else format
        return Task(input, data, input_format, format, [Target(None)])
    if input.problem:
        return Task(input, data, input_format, format, [])
    if job.relative_to is not None and input.path and not stream:
        input = input._replace(relative=_below(input.path, job.relative_to))
    base = input.path if folder is None else folder / input.relative
    assert base is not None
    # One layer's maps are one array, as they are in a network.
    stacked = len(job.chains) == 1 and format not in PICTURE_FORMATS
    names = ["sheet"] if job.sheet else [job.chains[0].name] if stacked else job.map_names
    tags = [""] if folder and len(names) == 1 else [f"_{name}" for name in names]
    suffix = _suffix(base, format, job)
    targets = [Target(base.with_name(f"{base.stem}{tag}{suffix}"), True) for tag in tags]
    return Task(input, data, input_format, format, targets)


def _below(path: Path, top: str) -> Path:
    """Links are not followed, so that the result lies where the name that was given says."""
    place = Path(os.path.abspath(path))
    if Path(os.path.abspath(top)) not in place.parents:
        raise UsageError(f"{path} is not below {top}", "Give --relative-to a folder that holds it.")
    return place.relative_to(os.path.abspath(top))


def _identify(input: Input) -> tuple[Input, bytes | Piped | None, str]:
    """The format that an input seems to have, and its bytes if they had to be taken now."""
    path = input.path
    if path and looks_typed(input.name):
        return input._replace(relative=Path("matrix")), os.fsencode(input.name), TYPED
    if input.problem:
        return input, None, "png"
    if path is None or is_special(path):
        piped = Piped.open(input)
        return input, piped, sniff(piped.first)
    if format := SUFFIX_FORMATS.get(path.suffix.lower()):
        return input, None, format
    try:
        with path.open("rb") as stream:
            return input, None, sniff(stream.read(64))
    except OSError:
        # Reading it will fail again, and be reported in its turn.
        return input, None, "png"


def _named_format(path: Path, job: FilterSettings) -> str | None:
    """The format that -o's extension picks; None for a device, a pipe, or under --format."""
    extension = path.suffix.lower()[1:]
    if job.format or (extension not in _WRITTEN and path.exists() and not path.is_file()):
        return None
    if not extension:
        if str(path).startswith("/dev/"):
            return None
        hint = f"Add one such as .png, or write {path}/ for a folder."
        raise UsageError(f"-o {path} has no extension", hint)
    return _known_format(extension)


def _known_format(name: str) -> str:
    name = name.lower().removeprefix(".")
    if name not in _WRITTEN:
        raise UsageError(f"cnn does not write '{name}' files", suggest(name, _USUAL))
    return _WRITTEN[name]


def _format(job: FilterSettings, default: str) -> str:
    format = _known_format(job.format) if job.format else default
    format = {"heic": "jpeg", TYPED: "txt"}.get(format, format)
    if not job.sheet or format in PICTURE_FORMATS:
        return format
    if job.format or (job.output and job.output != STDIN and not output_folder(job)):
        raise UsageError(f"--sheet draws a picture, which .{format} cannot hold", "Write a .png.")
    return "png"


def _suffix(input: Path, format: str, job: FilterSettings) -> str:
    if job.format:
        return f".{job.format.lower().removeprefix('.')}"
    if _WRITTEN.get(input.suffix.lower()[1:]) == format:
        return input.suffix
    if input.suffix.lower() == ".pbm":
        return ".pgm"
    return next(f".{name}" for name in _WRITTEN if _WRITTEN[name] == format)


def _check_names(tasks: list[Task], job: FilterSettings) -> None:
    maps = len(job.map_names)
    owners: dict[str, Task] = {}
    real_folder = cache(os.path.realpath)

    def real_path(path: Path) -> str:
        """A batch has many files in few folders."""
        if os.path.islink(path):
            return os.path.realpath(path)
        folder, name = os.path.split(path)
        return os.path.join(real_folder(folder), name)

    for task in tasks:
        if len(task.targets) == 1 < maps and task.format in PICTURE_FORMATS and not job.sheet:
            raise UsageError(
                f"{maps} maps do not fit in one picture",
                "Add --sheet, or give -o a folder/ or a .npy file.",
            )
        for target in task.targets:
            if target.path is None and task.format in SEPARATORS:
                continue
            key = real_path(target.path) if target.path else STDIN
            if _FOLDS_NAMES:
                key = unicodedata.normalize("NFD", key).casefold()
            if key in owners:
                raise _clash(owners[key], task, target, job)
            owners[key] = task


def _clash(first: Task, second: Task, target: Target, job: FilterSettings) -> UsageError:
    both, hint = f"{first.input.label} and {second.input.label}", "Give each its own -o."
    if first is second:
        both = "two kernels"
        hint = "Add --sheet, or save typed kernels as files with different names."
    elif first.input.name == second.input.name:
        return UsageError(f"{first.input.label} is given twice, by name or within a folder")
    elif not target.derived:
        hint = "Give -o a folder/."
    elif output_folder(job) and Path(first.input.name).parent != Path(second.input.name).parent:
        hint = "To keep their subfolders, add --relative-to DIR, a folder above them."
    return UsageError(f"{both} would both be written to {target.path or 'stdout'}", hint)


def _check_writable(folder: Path, tasks: list[Task], job: FilterSettings) -> None:
    """If no result could be written, that is said once instead of for every input."""
    problem = None
    for target in (each for task in tasks for each in task.targets if not is_done(each, job)):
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
    """What two names of one file share. Some network drives number every file 0."""
    if path is None or not os.path.isfile(path):
        return None
    status = os.stat(path)
    return status.st_dev, status.st_ino or os.path.realpath(str(path))


def _protect_inputs(tasks: list[Task], job: FilterSettings) -> list[Task]:
    """The tasks, with those that would overwrite an input or a kernel marked as failed."""
    kernels = [path for chain in job.chains for path in chain.files]
    inputs = [task.input.path or _STDIN_DESCRIPTOR for task in tasks]
    read = {_identity(path) for path in (*kernels, *inputs)} - {None}
    checked = []
    for task in tasks:
        if clash := next(
            (each.path for each in task.targets if _identity(each.path) in read), None
        ):
            problem = CnnError(
                f"{clash} is an input, so it is not overwritten", "Choose another -o."
            )
            task = task._replace(input=task.input._replace(problem=problem), data=None)
        checked.append(task)
    return checked


def is_done(target: Target, job: FilterSettings) -> bool:
    return job.skip_existing and target.path is not None and os.path.isfile(target.path)


def is_stream(target: Target) -> bool:
    """Whether it is stdout, a device or a pipe, where nothing can be taken back."""
    return target.path is None or is_special(target.path)
