"""The work of cnn predict: each input's labels, its heatmap and its sorted copy."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from cnn_cli.concurrency import in_order
from cnn_cli.cores import usable_cores
from cnn_cli.data.preprocessing.framing import MOST_READERS
from cnn_cli.errors import CnnError, UsageError
from cnn_cli.inference.batching import Guess, Prediction, likeliest, predict_files
from cnn_cli.io.files.atomic import check_folder
from cnn_cli.io.files.inputs import Input, Inputs, gather
from cnn_cli.io.files.results import make_results_folder
from cnn_cli.io.images.streams import is_piped, may_hold_several, split
from cnn_cli.models.model import Model
from cnn_cli.parallel.cards import take_card
from cnn_cli.parallel.team import Team

_DRAWN_AT_ONCE = 32


@dataclass(frozen=True)
class PredictSettings:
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
    piped: bytes | None = None


def find_inputs(arguments: Sequence[str], files_from: str | None, job: PredictSettings) -> Inputs:
    outputs = [folder for folder in (job.heatmap, job.sort_into) if folder]
    for folder in outputs:
        check_folder(folder)
    found = gather(arguments, files_from, outputs)
    if job.heatmap and job.heatmap.resolve() in (Path(it).resolve() for it in found.folders):
        hint = f"Use a folder of their own, such as {job.heatmap / 'heatmaps'}."
        raise UsageError(f"heatmaps in {job.heatmap} would be mixed with the inputs", hint)
    return found


def label(
    model: Model,
    inputs: Sequence[Input],
    job: PredictSettings,
    notify: Callable[[str], None],
    team: Team,
) -> Iterator[Labelled]:
    """Each input, in order, for the leader. A job that cannot start raises at once."""
    heatmaps = None
    if job.heatmap:
        from cnn_cli.inference.heatmaps import Heatmaps

        heatmaps = Heatmaps(model, inputs, job.heatmap, job.force, job.skip_existing)
        if around := job.sort_into:
            # Heatmaps may go inside it, and would make it look like the user's own.
            team.from_leader(lambda: make_results_folder(around))

    def finish(scored: Prediction) -> Labelled:
        source, outcome = scored.source, scored.outcome
        if isinstance(outcome, CnnError):
            return Labelled(source, [], [outcome])
        labelled = Labelled(source, likeliest(outcome, model.labels, job.top), [], scored.piped)
        if heatmaps and scored.features is not None:
            winner = int(outcome.argmax())
            _attempt(
                labelled, partial(heatmaps.draw, source, features=scored.features, label=winner)
            )
        return labelled

    def work(mine: Sequence[Input]) -> Iterator[Labelled]:
        cut = heatmaps.cut if heatmaps else None
        scored = predict_files(
            model,
            mine,
            gpu=job.gpu,
            threads=job.threads,
            notify=notify,
            cut=cut,
            frames=True,
            intact=job.sort_into is not None,
        )
        if not heatmaps or any(map(is_piped, mine)):
            return map(finish, scored)
        # The network has every core while it runs, so drawing takes its turn with them.
        groups = iter(lambda: list(islice(scored, _DRAWN_AT_ONCE)), [])
        painters = min(job.threads or usable_cores(), MOST_READERS)
        return (each for group in groups for each in in_order(finish, group, painters))

    if job.gpu:
        take_card(team)
    # No other rank has the leader's stdin or its pipes, and ranks give one result for each input.
    if team.size > 1 and team.from_leader(lambda: any(map(_is_stream, inputs))):
        results = work(inputs) if team.leads else iter(())
    else:
        results = team.in_turn(inputs, work)
    # Only the leader copies, since two files may want one name.
    return _sorted_into(job.sort_into, results, model, job) if job.sort_into else results


def _sorted_into(
    folder: Path, results: Iterator[Labelled], model: Model, job: PredictSettings
) -> Iterator[Labelled]:
    from cnn_cli.inference.sorting import Sorter

    sorter = Sorter(folder, model.labels, job.min_probability)
    for each in results:
        if each.guesses:
            _attempt(each, partial(sorter.copy, each.source, guess=each.guesses[0]))
        yield each


def _attempt(labelled: Labelled, extra: Callable[[bytes], None]) -> None:
    try:
        extra(labelled.piped or labelled.source.read())
    except CnnError as error:
        labelled.problems.append(error)


def _is_stream(source: Input) -> bool:
    if is_piped(source):
        return True
    with suppress(CnnError):
        return may_hold_several(source) and len(list(islice(split(source), 2))) > 1
    return True
