"""Reading files and running a model on them, a batch at a time."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from cnn_cli.concurrency import in_order
from cnn_cli.cores import usable_cores
from cnn_cli.data.digests import file_digests, picture_digest
from cnn_cli.data.preprocessing.framing import MOST_READERS, prepare_array, read_input
from cnn_cli.errors import CnnError
from cnn_cli.graph.tensors import Tensor
from cnn_cli.io.files.inputs import Input
from cnn_cli.io.images.picture import Picture
from cnn_cli.io.images.streams import is_piped, may_hold_several, split
from cnn_cli.io.matrices import npy
from cnn_cli.models.model import Model
from cnn_cli.runtime.predictor import Predictor


class Guess(NamedTuple):
    label: str
    probability: float


class Prediction(NamedTuple):
    source: Input
    outcome: np.ndarray | CnnError
    """A probability for each class, or the reason that there are none."""
    digests: tuple[int, ...] = ()
    """The digests of the picture's pixels and of its file, if they were asked for."""
    piped: bytes | None = None
    """The input's bytes, if it cannot be read a second time."""
    features: np.ndarray | None = None
    """The values of `cut`, if one was given."""
    pixels: np.ndarray | None = None
    """The model's input, if digests were asked for."""


def predict_files(
    model: Model,
    inputs: Sequence[Input],
    *,
    gpu: bool = False,
    threads: int | None = None,
    notify: Callable[[str], None] = lambda _: None,
    digests: bool = False,
    cut: Tensor | None = None,
    frames: bool = False,
    intact: bool = False,
) -> Iterator[Prediction]:
    """Each input, in order. A back end that cannot start raises before a result is asked for.

    With `frames`, pictures that follow one another in an input each have a result. With `intact`,
    a lone picture in a pipe is waited for to the end of any trailer, so that it can be copied.
    """
    predictor = Predictor(
        model, gpu=gpu, threads=threads, expected=len(inputs), notify=notify, cut=cut
    )
    # A thread that waits for stdin could not be interrupted.
    from_files = not any(map(is_piped, inputs))
    readers = min(threads or usable_cores(), MOST_READERS) if from_files else 1

    def begin(source: Input) -> Iterator[Prediction]:
        """Later frames are read only as they are asked for."""
        each = _load(source, model, digests, frames and may_hold_several(source), intact)
        return chain([next(each)], each)

    loaded = chain.from_iterable(in_order(begin, inputs, readers))
    # The next frame of a pipe may be long in coming, so no batch waits for it.
    at_once = predictor.batch if from_files else 1

    def results() -> Iterator[Prediction]:
        while batch := list(islice(loaded, at_once)):
            good = [each.outcome for each in batch if isinstance(each.outcome, np.ndarray)]
            rows = zip(*predictor.run(good), strict=True) if good else iter(())
            for each in batch:
                if isinstance(each.outcome, CnnError):
                    yield each
                    continue
                row, features = next(rows)
                if np.isfinite(row).all():
                    yield each._replace(
                        outcome=row,
                        features=None if cut is None else features.copy(),
                        pixels=each.outcome if digests else None,
                    )
                else:
                    problem = CnnError(f"{each.source.label}: the model's output is not finite")
                    yield each._replace(outcome=problem)

    return results()


def likeliest(probabilities: np.ndarray, labels: Sequence[str], top: int) -> list[Guess]:
    order = np.argsort(-probabilities, kind="stable")[:top]
    return [Guess(labels[index], float(probabilities[index])) for index in order]


def is_array(source: Input, data: bytes) -> bool:
    return data.startswith(npy.SIGNATURE) or source.relative.suffix.lower() == ".npy"


def model_input(
    source: Input, data: bytes, model: Model, on_decoded: Callable[[Picture], None] = lambda _: None
) -> np.ndarray:
    """The pixels that the model is given for a file that holds `data`."""
    if not is_array(source, data):
        shape, steps = model.network.input.shape, model.preprocessing
        return read_input(data, source.label, shape, steps.framing, steps.units, on_decoded)
    array = npy.read_array(data, source.label)
    try:
        return prepare_array(array, model)
    except CnnError as error:
        raise CnnError(f"{source.label}: {error.message}", error.hint) from error


def _load(
    source: Input, model: Model, digests: bool, splits: bool, intact: bool
) -> Iterator[Prediction]:
    """One for each frame, ending at a bad one. `outcome` holds the pixels until the model runs."""

    def prepared(data: bytes) -> tuple[np.ndarray, tuple[int, ...]]:
        decoded: list[Picture] = []
        pixels = model_input(source, data, model, decoded.append)
        return pixels, (*map(picture_digest, decoded), *file_digests(data)) if digests else ()

    frame, number = source, 1
    try:
        for data in split(source, intact or not is_piped(source)) if splits else [source.read()]:
            yield Prediction(frame, *prepared(data), data if splits or is_piped(source) else None)
            number += 1
            relative = source.relative.with_stem(f"{source.relative.stem}-{number}")
            frame = source._replace(name=f"{source.name}#{number}", relative=relative)
    except CnnError as error:
        # The error is copied because its traceback would keep a whole picture alive.
        place = f"frame {number}: " * (number > 1)
        failure = CnnError(place + error.message, error.hint)
    else:
        return
    yield Prediction(frame, failure)
