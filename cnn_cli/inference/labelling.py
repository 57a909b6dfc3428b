"""The work of cnn predict: each input's labels, its heatmap and its sorted copy."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from cnn_cli.errors import CnnError, UsageError
from cnn_cli.formats.inputs import Input, Inputs, gather
from cnn_cli.formats.models import Model
from cnn_cli.inference.predict import Guess, Scored, likeliest, score


@dataclass(frozen=True)
class Job:
    top: int
    heatmap: Path | None
    sort_into: Path | None
    min_probability: float
    force: bool
    skip_existing: bool
    gpu: bool
    threads: int | None


class Labelled(NamedTuple):
    source: Input
    guesses: list[Guess]
    problems: list[CnnError]


def find_inputs(arguments: Sequence[str], files_from: str | None, job: Job) -> Inputs:
    """The files named, without those that a walk meets in either output folder."""
    for folder in (job.heatmap, job.sort_into):
        if folder and os.path.lexists(folder) and not folder.is_dir():
            raise CnnError(f"{folder} is not a folder", "Name a folder, or one to be made.")
    found = gather(arguments, files_from, leave_out=job.sort_into or job.heatmap)
    if not job.heatmap:
        return found
    heatmaps = job.heatmap.resolve()
    if any(Path(folder).resolve() == heatmaps for folder in found.folders):
        hint = f"Use a folder of their own, such as {job.heatmap / 'heatmaps'}."
        raise UsageError(f"heatmaps in {job.heatmap} would be mixed with the inputs", hint)

    def is_heatmap(source: Input) -> bool:
        walked = Path(source.name).parents[: len(source.relative.parent.parts)]
        return any(folder.resolve() == heatmaps for folder in walked)

    found.files = [source for source in found.files if not is_heatmap(source)]
    return found


def label(
    model: Model, inputs: Sequence[Input], job: Job, notify: Callable[[str], None]
) -> Iterator[Labelled]:
    """Each input, in order. A job that cannot start raises before a result is asked for."""
    extras: list[Callable[[Input, bytes, int, Guess], None]] = []
    if job.heatmap:
        from cnn_cli.inference.heatmaps import Heatmaps

        heatmaps = Heatmaps(model, inputs, job.heatmap, job.force, job.skip_existing)
        extras.append(lambda source, data, index, _: heatmaps.draw(source, data, index))
    if job.sort_into:
        from cnn_cli.inference.sorting import Sorter

        sorter = Sorter(job.sort_into, model.labels, job.min_probability)
        extras.append(lambda source, data, _, guess: sorter.copy(source, data, guess))

    def finish(scored: Scored) -> Labelled:
        source, outcome = scored.source, scored.outcome
        if isinstance(outcome, CnnError):
            return Labelled(source, [], [outcome])
        guesses, problems = likeliest(outcome, model.labels, job.top), []
        for extra in extras:
            try:
                extra(source, scored.piped or source.read(), int(outcome.argmax()), guesses[0])
            except CnnError as error:
                problems.append(error)
        return Labelled(source, guesses, problems)

    return map(finish, score(model, inputs, gpu=job.gpu, threads=job.threads, notify=notify))
