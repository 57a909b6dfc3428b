"""Labelling files with a model, a batch at a time."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from cnn_cli.backends.devices import usable_cores
from cnn_cli.errors import CnnError
from cnn_cli.formats import arrays
from cnn_cli.formats.inputs import Input
from cnn_cli.formats.models import Model
from cnn_cli.formats.pictures import read_picture
from cnn_cli.runtime.preprocessing import prepare_array, prepare_picture
from cnn_cli.runtime.scorer import Scorer
from cnn_cli.threads import in_order

MAX_PIXELS = 250_000_000

# Each reader holds a whole decoded photograph.
_MOST_READERS = 8


class Guess(NamedTuple):
    label: str
    probability: float


def predict(
    model: Model,
    inputs: Sequence[Input],
    *,
    top: int,
    gpu: bool,
    threads: int | None,
    notify: Callable[[str], None],
) -> Iterator[tuple[Input, list[Guess] | CnnError]]:
    """Each input in order, with its likeliest labels or the reason that it has none.

    A back end that cannot start raises here, before the first result is asked for.
    """
    scorer = Scorer(model, gpu=gpu, threads=threads, expected=len(inputs), notify=notify)
    # A thread that waits for stdin could not be interrupted.
    from_files = all(source.path for source in inputs)
    readers = min(threads or usable_cores(), _MOST_READERS) if from_files else 1
    loaded = in_order(lambda source: (source, _load(source, model)), inputs, readers)

    def results() -> Iterator[tuple[Input, list[Guess] | CnnError]]:
        while batch := list(islice(loaded, scorer.batch)):
            good = [pixels for _, pixels in batch if isinstance(pixels, np.ndarray)]
            rows = iter(scorer.probabilities(np.stack(good)) if good else ())
            for source, pixels in batch:
                if isinstance(pixels, CnnError):
                    yield source, pixels
                else:
                    yield source, _likeliest(source, next(rows), model.labels, top)

    return results()


def _load(source: Input, model: Model) -> np.ndarray | CnnError:
    # Errors are copied because their tracebacks would keep whole pictures alive.
    try:
        data = source.read()
        if data.startswith(arrays.SIGNATURE) or source.relative.suffix.lower() == ".npy":
            array, picture = arrays.read_array(data, source.label), None
        else:
            picture = read_picture(data, source.label, MAX_PIXELS)
    except CnnError as error:
        return CnnError(error.message, error.hint)
    try:
        return prepare_picture(picture, model) if picture else prepare_array(array, model)
    except CnnError as error:
        return CnnError(f"{source.label}: {error.message}", error.hint)


def _likeliest(
    source: Input, probabilities: np.ndarray, labels: Sequence[str], top: int
) -> list[Guess] | CnnError:
    if not np.isfinite(probabilities).all():
        return CnnError(f"{source.label}: the model's output is not finite")
    order = np.argsort(-probabilities, kind="stable")[:top]
    return [Guess(labels[index], float(probabilities[index])) for index in order]
