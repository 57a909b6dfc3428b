"""cnn predict -m resnet18 beside a script of ONNX Runtime and Pillow, as whole processes.

python -m benchmarks.predicting FOLDER [--files N] [--rounds N] [--peer BATCH WORKERS THREADS]
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.measure import CNN, KEEP_MEMORY, Outcome, describe_machine, run
from cnn_cli.cores import usable_cores
from cnn_cli.models.pretrained import load_pretrained

PEER = [sys.executable, Path(__file__).parent / "peers" / "predicting.py"]
TRIAL_FILES = 200
LEAST_AGREEMENT = 0.99
"""Decoders differ by a level here and there, which decides a near tie."""


def copy_of(photos: list[Path], folder: Path) -> Path:
    folder.mkdir()
    for index, photo in enumerate(photos):
        shutil.copyfile(photo, folder / f"{index:06}.jpg")
    return folder


def ours(folder: Path) -> Outcome:
    return run([*CNN, "predict", folder, "-m", "resnet18", "--json"])


def theirs(model: Path, folder: Path, settings: tuple[int, ...]) -> Outcome:
    return run([*PEER, model, folder, *settings], KEEP_MEMORY)


def best_settings(model: Path, folder: Path) -> tuple[int, ...]:
    cores = usable_cores()
    splits = [(cores, 1), (2, cores), (1, cores)]
    trials = [(batch, *split) for split in splits for batch in (1, 4, 16)]
    return min(trials, key=lambda settings: theirs(model, folder, settings).seconds)


def agreement(our: Outcome, their: Outcome) -> float:
    labels = load_pretrained("resnet18", print).labels
    expected = {record["file"]: labels[record["class"]] for record in their.records}
    found = {record["file"]: record["predictions"][0]["label"] for record in our.records}
    assert found.keys() == expected.keys()
    return sum(found[file] == expected[file] for file in found) / len(found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="JPEG photos, in any subfolders")
    parser.add_argument("--files", type=int, default=2500)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peer", type=int, nargs=3, help="else the best of a trial")
    options = parser.parse_args()
    photos = sorted(options.folder.rglob("*.jpg"))
    count = min(options.files, len(photos))
    photos = [photos[index * len(photos) // count] for index in range(count)]
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        model = scratch / "resnet18.onnx"
        run([*CNN, "export", "resnet18", "-o", model])
        folder = copy_of(photos, scratch / "all")
        few = copy_of(photos[:TRIAL_FILES], scratch / "few")
        one = copy_of(photos[:1], scratch / "one")
        settings = tuple(options.peer or best_settings(model, few))
        # This also compiles the kernels, if need be.
        smaller = ours(few)
        print(describe_machine("onnxruntime", "pillow"))
        print("peer: batch {}, {} workers, {} threads".format(*settings))
        for job, peer in ((one, (1, 1, usable_cores())), (folder, settings)):
            pairs = [(ours(job), theirs(model, job, peer)) for _ in range(options.rounds)]
            our, their = pairs[0]
            agreed = agreement(our, their)
            assert agreed >= LEAST_AGREEMENT, agreed
            mine, others = (median(pair[side].seconds for pair in pairs) for side in (0, 1))
            print(
                f"{len(our.records):,} files: cnn {mine:.2f} s, {our.megabytes:.0f} MB | "
                f"peer {others:.2f} s, {their.megabytes:.0f} MB | {others / mine:.2f}x | "
                f"{agreed:.2%} of labels agree"
            )
        print(f"{len(smaller.records):,} files: cnn {smaller.megabytes:.0f} MB")


if __name__ == "__main__":
    main()
