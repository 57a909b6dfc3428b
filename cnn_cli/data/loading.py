"""Loading a data set, with every picture at one shape and prepared as it is for prediction."""

from dataclasses import replace

import numpy as np

from cnn_cli.data.cached_decoding import decode_with_cache
from cnn_cli.data.datasets import Dataset, Files, Listing, Split
from cnn_cli.data.decoding import InputSpec
from cnn_cli.data.preprocessing.framing import fit, from_black
from cnn_cli.data.sample_stats import none_readable, sample_stats
from cnn_cli.errors import UsageError
from cnn_cli.geometry import format_shape
from cnn_cli.graph.tensors import Shape
from cnn_cli.io.units import EIGHT_BIT, PixelRange, TrainingValues, Units, levels_of_many
from cnn_cli.parallel.team import ALONE, Team
from cnn_cli.progress import Notify, Progress

MAX_RESIZED_BYTES = 4_000_000_000


def native_shape(found: Dataset | Listing) -> Shape:
    """The arrays' shape, or the typical upright size and channels of a sample of the files."""
    if isinstance(found, Dataset):
        return Shape(*found.train.images.shape[1:])
    return sample_stats(found).shape


def units_of(found: Dataset | Listing, stated: PixelRange | None, start: Units | None) -> Units:
    """The data's units: as the model that training starts from reads it, or else as it looks."""
    if isinstance(found, Dataset):
        levels, dtype = found.levels(found.train), np.dtype(found.saved_as)
    else:
        _, dtype, levels = sample_stats(found)
    is_files = isinstance(found, Listing)
    known = start.range_for(levels, dtype, is_files) if start else stated
    if is_files and dtype == np.uint8:
        return Units.measured(levels)._replace(stated=stated)
    units = Units.measured(levels, known)
    values = units.values._replace(brightest=max(units.values.brightest, bool(stated)))
    if start and known == start.own:
        values = values.joined(start.values)
    return Units(units.scale, values, stated, dtype.kind)


def load(
    found: Dataset | Listing,
    shape: Shape,
    *,
    threads: int,
    notify: Notify,
    units: Units | None = None,
    framing: str | None = None,
    team: Team = ALONE,
) -> Dataset:
    """Every picture stretched to `shape`. Files that cannot be read are named and left out.

    Files are fitted by `framing` instead, if it is given.
    """
    units = units or units_of(found, None, None)
    if isinstance(found, Dataset):
        return _fit_arrays(_in_units(found, units), shape, notify)
    # The levels come from a sample. In the cache's key, they would change with any new file.
    stable = units._replace(values=TrainingValues(units.values.black))
    spec = InputSpec(shape, framing or "resize", stable)
    return _with_values(_read_files(found, spec, threads, notify, team), units)


def _with_values(dataset: Dataset, sampled: Units) -> Dataset:
    """Widen the range of values, since the sample may have missed the dimmest and brightest."""
    if not len(train := dataset.train):
        return dataset
    levels = levels_of_many(train.images, rows=train.rows)
    loaded = Units.measured(levels, PixelRange(0, dataset.scale)).values
    # The sample's kind is kept, since resizing turns whole numbers into fractions.
    return replace(dataset, values=sampled.values.joined(loaded._replace(kind=sampled.values.kind)))


def _in_units(dataset: Dataset, units: Units) -> Dataset:
    """With black at 0. Only what is in 0-255 stays uint8."""

    def convert(split: Split) -> Split:
        images = from_black(split.images, units.own)[0]
        return replace(split, images=images.astype(np.float32, copy=False))

    dataset = replace(dataset, scale=units.scale, values=units.values)
    return dataset if units.own == EIGHT_BIT else dataset.mapped(convert)


def _read_files(
    listing: Listing, spec: InputSpec, threads: int, notify: Notify, team: Team
) -> Dataset:
    parts = listing.train, listing.validation, listing.test
    paths = [path for part in parts if part for path in part.paths]
    images, rows, digests, problems = decode_with_cache(paths, spec, threads, notify, team)
    # At least one file decodes, but digit framing may still find no digit in any.
    if not len(images):
        raise none_readable(listing, problems[0])
    for problem in problems:
        notify(f"Left out: {problem.message}")
    for hint in dict.fromkeys(problem.hint for problem in problems if problem.hint):
        notify(hint)

    def split(files: Files, rows: np.ndarray) -> Split:
        names = np.array(files.paths, object)
        whole = Split(images, rows, files.targets, digests[rows, 0], names, digests[rows, 1:])
        return whole.subset(rows >= 0)

    shares = np.split(rows, np.cumsum([len(part.paths) if part else 0 for part in parts[:2]]))
    validation, test = (
        (part and split(part, share)) or None
        for part, share in zip(parts[1:], shares[1:], strict=True)
    )
    scale = 255.0 if images.dtype == np.uint8 else spec.units.scale
    train = split(listing.train, shares[0])
    return Dataset(listing.name, listing.labels, train, validation, test, scale, spec.framing)


def resized_bytes(found: Dataset | Listing, shape: Shape) -> int:
    """The memory that `load` will take for arrays. More than the limit is refused."""
    if isinstance(found, Listing) or native_shape(found) == shape:
        return 0
    count = sum(len(split) for split in (found.train, found.validation, found.test) if split)
    size = count * shape.size * found.train.images.itemsize
    if size > MAX_RESIZED_BYTES:
        raise UsageError(
            f"--size {format_shape(shape.extent)} makes the data {format_shape((count, *shape))}, "
            "which is too large",
            f"Resized arrays may take {MAX_RESIZED_BYTES / 1e9:g} GB.",
        )
    return size


def _fit_arrays(dataset: Dataset, shape: Shape, notify: Notify) -> Dataset:
    if not resized_bytes(dataset, shape):
        return dataset

    def convert(split: Split) -> Split:
        images = np.empty((len(split), *shape), dataset.train.images.dtype)
        for index, row in enumerate(split.rows.tolist()):
            pixels = fit(split.images[row], shape, "resize", dataset.scale)
            images[index] = pixels if pixels.dtype == np.uint8 else pixels * dataset.scale
            if index % 256 == 0 or index + 1 == len(split):
                notify(Progress("Resizing pictures", index + 1, len(split)))
        return replace(split, images=images, rows=np.arange(len(split), dtype=np.int32))

    return dataset.mapped(convert)
