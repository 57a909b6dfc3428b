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


def find_inputs(
    arguments: Sequence[str], files_from: str | None, settings: PredictSettings
) -> Inputs:
    outputs = [folder for folder in (settings.heatmap, settings.sort_into) if folder]
    for folder in outputs:
        check_folder(folder)
    found, drawn = gather(arguments, files_from, outputs), settings.heatmap
    if drawn and drawn.resolve() in (Path(it).resolve() for it in found.folders):
        hint = f"Use a folder of their own, such as {drawn / 'heatmaps'}."
        raise UsageError(f"heatmaps in {drawn} would be mixed with the inputs", hint)
    return found


def label(
    model: Model,
    inputs: Sequence[Input],
    settings: PredictSettings,
    notify: Callable[[str], None],
    team: Team,
) -> Iterator[Labelled]:
    """Each input, in order, for the leader. A run that cannot start raises at once."""
    heatmaps = None
    if settings.heatmap:
        from cnn_cli.inference.heatmaps import Heatmaps

        heatmaps = Heatmaps(model, inputs, settings.heatmap, settings.force, settings.skip_existing)
        if folder := settings.sort_into:
            # It is marked as ours first: with heatmaps inside, it would look like the user's own.
            team.from_leader(lambda: make_results_folder(folder))

    def finish(prediction: Prediction) -> Labelled:
        source, outcome, _, piped, features, _ = prediction
        if isinstance(outcome, CnnError):
            return Labelled(source, [], [outcome])
        labelled = Labelled(source, likeliest(outcome, model.labels, settings.top), [], piped)
        if heatmaps and features is not None:
            winner = int(outcome.argmax())
            _attempt(labelled, partial(heatmaps.draw, source, features=features, label=winner))
        return labelled

    def work(mine: Sequence[Input]) -> Iterator[Labelled]:
        cut = heatmaps.cut if heatmaps else None
        predictions = predict_files(
            model,
            mine,
            gpu=settings.gpu,
            threads=settings.threads,
            notify=notify,
            cut=cut,
            frames=True,
            intact=settings.sort_into is not None,
        )
        if not heatmaps or any(map(is_piped, mine)):
            return map(finish, predictions)
        # The network uses every core, so drawing alternates with it and does not overlap it.
        groups = iter(lambda: list(islice(predictions, _DRAWN_AT_ONCE)), [])
        threads = min(settings.threads or usable_cores(), MOST_READERS)
        return (each for group in groups for each in in_order(finish, group, threads))

    if settings.gpu:
        take_card(team)
    # No other rank has the leader's stdin or its pipes, and ranks give one result for each input.
    if team.size > 1 and team.from_leader(lambda: any(map(_is_stream, inputs))):
        results = work(inputs) if team.leads else iter(())
    else:
        results = team.in_turn(inputs, work)
    # Only the leader copies, since two files may want one name.
    if settings.sort_into:
        return _sorted_into(settings.sort_into, results, model.labels, settings.min_probability)
    return results


def _sorted_into(
    folder: Path, results: Iterator[Labelled], labels: Sequence[str], min_probability: float
) -> Iterator[Labelled]:
    from cnn_cli.inference.sorting import Sorter

    sorter = Sorter(folder, labels, min_probability)
    for each in results:
        if each.guesses:
            _attempt(each, partial(sorter.copy, each.source, guess=each.guesses[0]))
        yield each


def _attempt(labelled: Labelled, write: Callable[[bytes], None]) -> None:
    try:
        write(labelled.piped or labelled.source.read())
    except CnnError as error:
        labelled.problems.append(error)


def _is_stream(source: Input) -> bool:
    if is_piped(source):
        return True
    with suppress(CnnError):
        return may_hold_several(source) and len(list(islice(split(source), 2))) > 1
    return True
