"""The work of cnn eval: choosing the pictures, matching their labels, and scoring them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cnn_cli.concurrency import in_order
from cnn_cli.cores import usable_cores
from cnn_cli.data.datasets.classes import composed
from cnn_cli.data.datasets.dataset import SPLITS, Dataset, Files, Listing, Split
from cnn_cli.data.digests import file_digests
from cnn_cli.data.loading import load, units_of
from cnn_cli.data.preprocessing.framing import MOST_READERS, fit, from_black
from cnn_cli.data.signatures import Recogniser
from cnn_cli.data.splitting import copies_of_seen
from cnn_cli.errors import CnnError, suggest
from cnn_cli.inference.batching import predict_files
from cnn_cli.io.files.inputs import Input, read_file
from cnn_cli.io.units import PixelRange
from cnn_cli.models.model import Model
from cnn_cli.progress import Notify, Progress
from cnn_cli.runtime.predictor import Predictor
from cnn_cli.tasks.metrics import Evaluation, Pictures
from cnn_cli.tasks.task import Task

UNSEEN = "unseen"
"""The title when the data has no split to score on, and the pictures trained on are left out."""

_SCORING = "Scoring"
_NAMES_QUOTED = 3


def evaluate(
    model: Model,
    found: Dataset | Listing,
    split: str,
    *,
    gpu: bool,
    threads: int | None,
    notify: Notify,
) -> Evaluation:
    """`split` is auto, all, or one of SPLITS."""
    title, pictures = _choose(found, split)
    # A model from elsewhere does not record its pictures, so none can be called unseen.
    title = "all" if title == UNSEEN and not model.seen else title
    classes = _ClassMap(model.task, found, pictures.targets)
    total = len(pictures.targets)
    device: dict[str, Any] = {"gpu": gpu, "threads": threads, "notify": notify}

    def announce(count: int, copies: int = 0) -> None:
        if not count:
            also = ", or on near copies of them" * bool(copies)
            raise CnnError(
                f"the model trained on all {total:,} pictures of {found.name}{also}",
                "Score it on others, or on these with --split all.",
            )
        if copies:
            notify(f"Not scoring near copies of pictures that the model trained on: {copies:,}.")
        notify(_announcement(found.name, title, count, total, bool(model.seen)))

    if title != UNSEEN:
        announce(total)
    job = _Job(model, found, classes, title, device, notify, announce if title == UNSEEN else None)
    if isinstance(pictures, Split):
        evaluation = _score_arrays(job, pictures)
    else:
        if title == UNSEEN:
            # Which files hold a trained picture in a new form shows only once they are decoded.
            pictures = _unknown_files(pictures, model, threads or usable_cores(), notify)
        evaluation = _score_files(job, pictures)
    if evaluation.caveat:
        notify(f"warning: {evaluation.caveat}")
    return evaluation


def _choose(found: Dataset | Listing, split: str) -> tuple[str, Split | Files]:
    parts = zip(SPLITS, (found.train, found.validation, found.test), strict=True)
    present: dict[str, Any] = {name: part for name, part in parts if part and len(part.targets)}
    if split == "all":
        return split, _joined(list(present.values()))
    if split == "auto":
        *_, split = present
        return UNSEEN if split == "train" else split, present[split]
    if split not in present:
        raise CnnError(
            f"{found.name} has no {split} split",
            "Leave out --split to score the pictures that the model did not train on.",
        )
    return split, present[split]


def _joined(parts: list[Any]) -> Split | Files:
    labels = np.concatenate([part.targets for part in parts])
    if isinstance(parts[0], Files):
        return Files([path for part in parts for path in part.paths], labels)
    images = np.stack([part.images[row] for part in parts for row in part.rows])
    return Split.of_arrays(images, labels)


def _announcement(name: str, title: str, count: int, total: int, remembers: bool) -> str:
    pictures = f"{count:,} picture{'s' * (count != 1)}"
    if title in SPLITS:
        return f"Scoring the {title} split of {name}: {pictures}."
    if count < total:
        left_out = f"--split all adds the other {total - count:,}"
        return f"Scoring the {pictures} of {name} that the model did not train on; {left_out}."
    unknown = " The model does not record which it trained on." * (not remembers)
    return f"Scoring all of {name}: {pictures}.{unknown}"


def _unknown_files(files: Files, model: Model, threads: int, notify: Notify) -> Files:
    """Without those that the model trained on, which are read and hashed but not decoded."""
    paths, digests = files.paths, np.zeros((len(files.paths), 2), np.uint64)
    for index, each in enumerate(in_order(_digests_of, paths, min(threads, MOST_READERS))):
        digests[index] = each
        notify(Progress("Finding new pictures", index + 1, len(paths)))
    unseen = ~model.has_seen(digests)
    return Files(list(compress(paths, unseen)), files.targets[unseen])


def _digests_of(path: str) -> tuple[int, int]:
    try:
        return file_digests(read_file(Path(path)))
    except CnnError:
        # Scoring will meet the same error, and name the file.
        return 0, 0


def _range_of(split: Split, found: Dataset, model: Model) -> PixelRange:
    """The pictures of one array are in the same units."""
    try:
        return model.preprocessing.units.range_for(found.levels(split), np.dtype(found.saved_as))
    except CnnError as error:
        raise CnnError(f"{found.name}: {error.message}", error.hint) from error


class _ClassMap:
    """The data's classes matched to the model's. Outputs that share a name are one class."""

    def __init__(self, task: Task, found: Dataset | Listing, used: np.ndarray) -> None:
        normalised = [composed(label) for label in task.labels]
        self.labels = tuple(dict.fromkeys(normalised))
        self.task = replace(task, labels=self.labels)
        index_of = {label: index for index, label in enumerate(self.labels)}
        self._of_output = np.array([index_of[label] for label in normalised])
        self._of_data = np.array([index_of.get(composed(label), -1) for label in found.labels])
        if missing := [found.labels[it] for it in np.unique(used) if self._of_data[it] < 0]:
            raise self._lacking(found.name, missing)

    def compare(self, labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        if len(self.labels) < len(self._of_output):
            merged = np.zeros((len(self.labels), len(labels)))
            np.maximum.at(merged, self._of_output, probabilities.T)
            probabilities = merged.T
        return self.task.compare(self._of_data[labels], probabilities)

    def _lacking(self, name: str, missing: list[str]) -> CnnError:
        hint = suggest(missing[0], self.labels)
        if len(missing) > 1 or not hint.startswith("Did"):
            numbered = self.labels == tuple(map(str, range(len(self.labels))))
            remedy = "; --labels names an ONNX file's" * numbered
            hint = f"Classes match by name, and its own are {_some(self.labels)}{remedy}."
        noun = "class" if len(missing) == 1 else "classes"
        return CnnError(f"{name} has the {noun} {_some(missing)}, which the model lacks", hint)


def _some(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_QUOTED
    return ", ".join(f"'{it}'" for it in names[:_NAMES_QUOTED]) + f" and {more:,} more" * (more > 0)


def _warn_of_copies(is_near: np.ndarray, notify: Notify) -> None:
    if count := is_near.sum():
        notify(f"warning: near copies of training pictures, which flatter the score: {count:,}.")


class _Job(NamedTuple):
    model: Model
    found: Dataset | Listing
    classes: _ClassMap
    title: str
    device: dict[str, Any]
    notify: Notify
    announce: Callable[[int, int], None] | None
    """With it, only unseen pictures count. It is told how many, and how many are copies."""


def _score_files(job: _Job, files: Files) -> Evaluation:
    model, found, classes, title, device, notify, announce = job
    inputs = [Input(path, Path(path), Path(Path(path).name)) for path in files.paths]
    paths, verdicts, digests, recogniser = [], [], [], Recogniser(model, found.labels)
    for index, each in enumerate(predict_files(model, inputs, digests=True, **device)):
        if isinstance(each.outcome, CnnError):
            notify(f"Left out: {each.outcome.message}. {each.outcome.hint}".strip())
        else:
            paths.append(each.source.name)
            verdicts.append(classes.compare(files.targets[index, None], each.outcome[None]))
            digests.append(each.digests)
            recogniser.add([each.pixels], files.targets[index, None])
        notify(Progress(_SCORING, index + 1, len(inputs)))
    unreadable = len(inputs) - len(paths)
    seen = model.has_seen(np.array(digests, np.uint64))
    kept, is_near = np.ones(len(seen), bool), recogniser.mask() & ~seen
    if announce:
        has_trained = seen.any() or len(files.paths) < len(found.train.targets)
        copies = set[str]()
        if has_trained and not seen.all():
            copies = _copied_files(model, found, device["threads"], notify)
        is_copy = is_near | np.array([path in copies for path in paths], bool) & ~seen
        kept = ~(seen | is_copy)
        announce(int(kept.sum()) + unreadable, int(is_copy.sum()))
    if not kept.any():
        raise CnnError("none of the pictures to score could be read")
    _warn_of_copies(is_near[kept], notify)
    scored = np.concatenate(verdicts)[kept], Pictures(list(compress(paths, kept)))
    evaluation = classes.task.evaluation(title, *scored)
    return replace(evaluation, trained_on=int(seen[kept].sum()), unreadable=unreadable)


def _copied_files(
    model: Model, found: Dataset | Listing, threads: int | None, notify: Notify
) -> set[str]:
    """The files that are near copies of others in the data that the model trained on."""

    def progress(event: str | Progress) -> None:
        # Scoring has already named the files that cannot be read.
        if isinstance(event, Progress):
            notify(event)

    # They are read as training reads them, so most are still in its cache.
    steps = model.preprocessing
    dataset = load(
        found,
        model.network.input.shape,
        threads=threads or usable_cores(),
        notify=progress,
        units=units_of(found, steps.stated, None),
        framing="digit" if steps.framing == "digit" else None,
    )
    train = dataset.train
    assert train.files is not None
    return set(train.files[copies_of_seen(dataset, model.has_seen(train.all_digests()), notify)])


def _score_arrays(job: _Job, split: Split) -> Evaluation:
    model, found, classes, title, device, notify, announce = job
    assert isinstance(found, Dataset)
    span, seen = _range_of(split, found, model), model.has_seen(split.all_digests())
    copies = np.zeros_like(seen)
    if announce:
        if seen.any() and not seen.all():
            copies = copies_of_seen(found, seen, notify)
        split, seen = split.subset(~(seen | copies)), seen[~(seen | copies)]
    verdicts, recogniser = [], Recogniser(model, found.labels)
    for targets, pixels, probabilities in _array_batches(model, split, span, **device):
        verdicts.append(classes.compare(targets, probabilities))
        recogniser.add(pixels, targets)
    kept, is_near = np.ones(len(seen), bool), recogniser.mask() & ~seen
    if announce:
        kept = ~is_near
        announce(int(kept.sum()), int(copies.sum() + is_near.sum()))
    _warn_of_copies(is_near[kept], notify)
    scored = np.concatenate(verdicts)[kept], split.subset(kept).source
    return replace(classes.task.evaluation(title, *scored), trained_on=int(seen.sum()))


def _array_batches(
    model: Model, split: Split, span: PixelRange, gpu: bool, threads: int | None, notify: Notify
) -> Iterator[tuple[np.ndarray, list[np.ndarray], np.ndarray]]:
    """Targets, inputs and predictions. As in training, an array's digits count as centred."""
    shape, steps = model.network.input.shape, model.preprocessing
    framing = "crop" if steps.framing == "crop" and split.images.shape[1:] != shape else "resize"
    predictor = Predictor(model, expected=len(split), gpu=gpu, threads=threads, notify=notify)
    for first in range(0, len(split), predictor.batch):
        at = slice(first, first + predictor.batch)
        images, scale = from_black(split.images[split.rows[at]], span)
        pixels = [fit(image, shape, framing, scale) for image in images]
        probabilities = predictor.predictions(pixels)
        if not np.isfinite(probabilities).all():
            raise CnnError("the model's output is not finite", "Check the scale of the data.")
        yield split.targets[at], pixels, probabilities
        notify(Progress(_SCORING, first + len(pixels), len(split)))
