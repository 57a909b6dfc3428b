"""The search for near copies, scored and timed: python -m benchmarks.near_copies DATA..."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.measure import describe_machine
from cnn_cli.data.datasets import Dataset, Split, find_dataset
from cnn_cli.data.loading import load, native_shape
from cnn_cli.data.near_copies import exact_copies, near_copies
from cnn_cli.data.signatures import Signatures, signatures_of
from cnn_cli.data.splitting import hold_out
from tests.data.look_alikes import COPIES, DRAWN, REFRAMED, RESAVED, drawn, stacked

PLANTED = 200


def quiet(_: object) -> None:
    pass


def added_seconds(dataset: Dataset) -> str:
    """What the search adds to a run: the best of three, by the clock and by the processor."""

    def best(finder) -> np.ndarray:
        spans = []
        for _ in range(3):
            started = np.array([time.perf_counter(), time.process_time()])
            hold_out(dataset, None, np.random.default_rng(0), quiet, find_copies=finder)
            spans.append([time.perf_counter(), time.process_time()] - started)
        return np.min(spans, axis=0)

    return "adds {:.2f} s ({:.2f} s of CPU)".format(*best(near_copies) - best(exact_copies))


def picture_of(split: Split, index: int) -> Image.Image:
    return Image.fromarray(split.images[split.rows[index]].squeeze())


def report_joined(name: str, split: Split, sheets: str | None) -> None:
    groups = near_copies([split]).groups
    joined = np.flatnonzero(groups != exact_copies([split]).groups)
    print(
        f"{name}: {len(joined):,} of {len(split):,} pictures joined to an earlier one", flush=True
    )
    if sheets and len(joined):
        sheet = Image.new("RGB", (8 * 140, 12 * 68), "white")
        for place, index in enumerate(np.random.default_rng(0).permutation(joined)[:96]):
            for left, each in (0, index), (65, groups[index]):
                corner = place % 8 * 140 + left, place // 8 * 68
                sheet.paste(picture_of(split, each).resize((64, 64)), corner)
        sheet.save(Path(sheets, f"{name}.png"))


def report_recall(dataset: Dataset) -> None:
    """Copies of a few pictures are hidden among all. Those of files are made at the file's size."""
    rng, split = np.random.default_rng(1), dataset.train
    recognise = Signatures(signatures_of(dataset)).recognise
    if dataset.test:
        print(f"  test pictures recognised: {recognise(dataset.test, dataset.labels).sum()}")
    print(f"  {'':38} joined  recognised")
    picks = rng.permutation(len(split))[:PLANTED]
    originals = [picture_of(split, index) for index in picks]
    if split.files is not None:
        originals = [Image.open(path).convert(originals[0].mode) for path in split.files[picks]]
    for kind, copy in (COPIES | RESAVED | REFRAMED).items():
        images = stacked([copy(it, rng) for it in originals], split.images.shape[2:0:-1])
        copies = Split.of_arrays(images, split.targets[picks])
        groups = near_copies([split, copies]).groups
        joined, known = groups[picks] == groups[len(split) :], recognise(copies, dataset.labels)
        print(f"  {kind:38} {joined.mean():6.1%} {known.mean():11.1%}", flush=True)


def report_growth(split: Split, folder: str) -> None:
    """Blends of pairs of the pictures, one picture many times, and blanks, mapped from a file."""
    rng, shape = np.random.default_rng(0), split.images.shape[1:]

    def blends(count: int) -> np.ndarray:
        return (split.images[rng.choice(split.rows, (2, count))] // 2).sum(axis=0)

    kinds = {
        "distinct": blends,
        "identical": lambda count: split.images[0],
        "blank": lambda count: rng.integers(256, size=(count, 1, 1, shape[2])),
    }
    for kind, make in kinds.items():
        for count in 6_000, 60_000, 600_000:
            images = np.memmap(Path(folder, "pictures"), np.uint8, "w+", shape=(count, *shape))
            for start in range(0, count, 1000):
                images[start : start + 1000] = make(1000)
            many = Split.of_arrays(images, np.zeros(count, np.int32))
            started = time.process_time()
            near_copies([many])
            print(
                f"  {count:9,} {kind:10} {time.process_time() - started:6.2f} s of CPU", flush=True
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", help="8-bit data sets. With none, drawn look-alikes.")
    parser.add_argument("--size", type=int, help="Load the pictures at this side.")
    parser.add_argument("--recall", action="store_true", help="Plant each kind of copy.")
    parser.add_argument("--growth", action="store_true", help="Time up to 600,000 pictures.")
    parser.add_argument("--sheets", metavar="FOLDER", help="Draw the joined pairs there.")
    options = parser.parse_args()
    print(describe_machine("numpy"))
    for draw in () if options.data else DRAWN:
        report_joined(draw.__name__, Split.of_arrays(*drawn(draw, 900, seed=1)), options.sheets)
    for data in options.data:
        found = find_dataset(data, quiet)
        shape = native_shape(found)
        if options.size:
            shape = shape._replace(height=options.size, width=options.size)
        dataset = load(found, shape, threads=1, notify=quiet)
        report_joined(Path(data).name, dataset.train, options.sheets)
        print(f"  {added_seconds(dataset)}", flush=True)
        if options.recall:
            report_recall(dataset)
        if options.growth:
            with tempfile.TemporaryDirectory() as folder:
                report_growth(dataset.train, folder)


if __name__ == "__main__":
    main()
