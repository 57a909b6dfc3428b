"""Labelling files with a model, a batch at a time."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from cnn_cli.backends.devices import usable_cores
from cnn_cli.errors import CnnError
from cnn_cli.formats import arrays
from cnn_cli.formats.digests import file_digests, picture_digest
from cnn_cli.formats.inputs import Input
from cnn_cli.formats.models import Model
from cnn_cli.formats.picture import Picture
from cnn_cli.runtime.preprocessing import MOST_READERS, prepare_array, read_input
from cnn_cli.runtime.scorer import Scorer
from cnn_cli.threads import in_order


class Guess(NamedTuple):
    label: str
    probability: float


class Scored(NamedTuple):
    source: Input
    outcome: np.ndarray | CnnError
    """A probability for each class, or the reason that there are none."""
    digests: tuple[int, ...] = ()
    """Of the picture's pixels and of its file, if they were asked for."""
    piped: bytes | None = None
    """The input's bytes, if it cannot be read a second time."""
    features: np.ndarray | None = None
    """What entered the layer of number `cut`, if one was given."""


def score(
    model: Model,
    inputs: Sequence[Input],
    *,
    gpu: bool = False,
    threads: int | None = None,
    notify: Callable[[str], None] = lambda _: None,
    digests: bool = False,
    cut: int | None = None,
) -> Iterator[Scored]:
    """Each input, in order. A back end that cannot start raises before a result is asked for."""
    scorer = Scorer(
        model, gpu=gpu, threads=threads, expected=len(inputs), notify=notify, cut=cut or 0
    )
    # A thread that waits for stdin could not be interrupted.
    from_files = all(source.path for source in inputs)
    readers = min(threads or usable_cores(), MOST_READERS) if from_files else 1
    loaded = in_order(lambda source: _load(source, model, digests), inputs, readers)

    def results() -> Iterator[Scored]:
        while batch := list(islice(loaded, scorer.batch)):
            good = [each.outcome for each in batch if isinstance(each.outcome, np.ndarray)]
            rows = zip(*scorer.run(good), strict=True) if good else iter(())
            for each in batch:
                if isinstance(each.outcome, CnnError):
                    yield each
                    continue
                row, features = next(rows)
                if np.isfinite(row).all():
                    yield each._replace(
                        outcome=row, features=None if cut is None else features.copy()
                    )
                else:
                    problem = CnnError(f"{each.source.label}: the model's output is not finite")
                    yield each._replace(outcome=problem)

    return results()


def likeliest(probabilities: np.ndarray, labels: Sequence[str], top: int) -> list[Guess]:
    order = np.argsort(-probabilities, kind="stable")[:top]
    return [Guess(labels[index], float(probabilities[index])) for index in order]


def is_array(source: Input, data: bytes) -> bool:
    return data.startswith(arrays.SIGNATURE) or source.relative.suffix.lower() == ".npy"


def model_input(
    source: Input, data: bytes, model: Model, on_decoded: Callable[[Picture], None] = lambda _: None
) -> np.ndarray:
    """The pixels that the model is given for a file that holds `data`."""
    if not is_array(source, data):
        shape, steps = model.network.input.shape, model.preprocessing
        return read_input(data, source.label, shape, steps.framing, steps.units, on_decoded)
    array = arrays.read_array(data, source.label)
    try:
        return prepare_array(array, model)
    except CnnError as error:
        raise CnnError(f"{source.label}: {error.message}", error.hint) from error


def _load(source: Input, model: Model, digests: bool) -> Scored:
    """Its `outcome` is the model's input, for now."""
    decoded: list[Picture] = []
    try:
        data = source.read()
        piped = None if source.path and source.path.is_file() else data
        pixels = model_input(source, data, model, decoded.append)
    except CnnError as error:
        # It is copied because its traceback would keep a whole picture alive.
        return Scored(source, CnnError(error.message, error.hint))
    known = (*map(picture_digest, decoded), *file_digests(data)) if digests else ()
    return Scored(source, pixels, known, piped)
