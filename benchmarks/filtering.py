"""cnn convolve and pool beside libvips, ImageMagick and OpenCV, as whole processes.

python -m benchmarks.filtering PHOTO --peers FOLDER --opencv PYTHON [--rows NAME...]
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from statistics import median

import numpy as np
import pyvips

from benchmarks.measure import describe_machine, run
from benchmarks.peers import filtering as peers
from benchmarks.peers.filtering import Command, Work
from cnn_cli.cores import usable_cores

DENSE = "dense"
BANK = ["edge", "sharpen", "laplacian", "blur", "box:3", "box:5", "gaussian:1", "gaussian:2"]
ROWS = {
    "edge": ("photo.png", [["edge"]]),
    "gaussian": ("photo.png", [["gaussian:5"]]),
    "dense": ("photo.png", [[DENSE]]),
    "maxpool": ("photo.png", [["max"]]),
    "avgpool": ("photo.png", [["avg"]]),
    "bank": ("photo.png", [[kernel] for kernel in BANK]),
    "chain": ("photo.png", [["gaussian:1", "sharpen", "blur"]]),
    "jpeg": ("photo.jpg", [["sharpen"]]),
    "20-jpegs": ("photos", [["sharpen"]]),
    "500-pngs": ("small-png", [["sharpen"]]),
    "500-jpegs": ("small-jpg", [["sharpen"]]),
    "512": ("512.png", [["edge"]]),
    "120mp-png": ("tenfold.png", [["edge"]]),
    "tiff": ("photo.tif", [["edge"]]),
    "120mp-tiff": ("tenfold.tif", [["edge"]]),
}
WITHOUT_PEERS = {"512": "imports", "120mp-png": "12 MP", "120mp-tiff": "12 MP"}
"""These rows are held against the bare imports, or against cnn on a tenth of the pixels."""
LONGEST_SECONDS = 10
MOST_MEAN_DIFFERENCE = 1.5
"""In levels. The peers round between passes, and libvips shortens its weights."""

# A child's peak memory starts from its parent's, so a small process has to start it.
_FIRST_RUN = """
import json, resource, subprocess, sys
status = subprocess.call(["timeout", *sys.argv[1:]], stdout=subprocess.DEVNULL)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
print(json.dumps({"megabytes": peak, "finished": status == 0}))
sys.exit(status not in (0, 124))
"""


@dataclass
class Entrant:
    name: str
    command: Command
    folder: Path
    seconds: list[float] = field(default_factory=list)
    megabytes: float = 0

    def empty_folder(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()

    @property
    def written(self) -> int:
        return sum(path.stat().st_size for path in self.folder.iterdir())


@cache
def make_input(name: str, photo: Path, scratch: Path) -> Path:
    """Everything is cut or tiled from the photo, and saved with libvips's defaults."""
    path, image = scratch / name, pyvips.Image.new_from_file(photo).autorot()
    if name == "photo.jpg" and photo.suffix.lower() in (".jpg", ".jpeg"):
        shutil.copyfile(photo, path)
    elif name == "photos":
        path.mkdir()
        for index in range(20):
            shutil.copyfile(make_input("photo.jpg", photo, scratch), path / f"{index}.jpg")
    elif name.startswith("small-"):
        path.mkdir()
        image, rng = image.thumbnail_image(1600).copy_memory(), np.random.default_rng(0)
        for index in range(500):
            width, height = rng.integers(96, 257, 2).tolist()
            left, top = rng.integers((image.width - width, image.height - height)).tolist()
            crop = image.crop(left, top, width, height)
            crop.write_to_file(path / f"{index}.{name[-3:]}", keep="none")
    elif name == "512.png":
        image.thumbnail_image(512, crop="centre").write_to_file(path, keep="none")
    elif name.startswith("tenfold"):
        # A plain copy alongside would lie within deflate's window, and cost nothing to encode.
        tenfold = image.join(image.flipver(), "horizontal").replicate(1, 5)
        tenfold.write_to_file(path, keep="none", **{"compression": 3} if "png" in name else {})
    else:
        image.write_to_file(path, keep="none")
    return path


def dense_kernel(scratch: Path) -> str:
    weights = np.random.default_rng(0).integers(1, 10, (31, 31))
    np.save(path := scratch / "dense.npy", weights / weights.sum())
    return str(path)


def race(entrants: list[Entrant], rounds: int, environment: dict[str, str]) -> None:
    """A first run warms each up. A peer that it shows to be far behind is not run again."""
    for each in entrants:
        each.empty_folder()
        limit = 600 if each.name == "cnn" else LONGEST_SECONDS
        first = run([sys.executable, "-S", "-c", _FIRST_RUN, limit, *each.command], environment)
        each.megabytes = first.records[0]["megabytes"]
        each.seconds = [first.seconds] * first.records[0]["finished"]
    best_peer = min((each.seconds[0] for each in entrants[1:] if each.seconds), default=0)
    close = [
        entrants[0],
        *(e for e in entrants[1:] if e.seconds and e.seconds[0] < max(2 * best_peer, 1.5)),
    ]
    for each in close:
        each.seconds = []
    for _ in range(rounds):
        for each in close:
            each.empty_folder()
            each.seconds.append(run(each.command, environment).seconds)


def difference(ours: Path, theirs: Path) -> float:
    """The largest mean difference between two folders' pictures, over a sample of them."""
    names = sorted(path.name for path in ours.iterdir())
    if names != sorted(path.name for path in theirs.iterdir()):
        raise SystemExit(f"{ours} and {theirs} hold different files")
    load = partial(pyvips.Image.new_from_file, access="sequential", revalidate=True)
    pairs = ((load(ours / name), load(theirs / name)) for name in names[:: len(names) // 9 + 1])
    return max((a - b).abs().avg() for a, b in pairs)


def report(row: str, entrants: list[Entrant]) -> bool:
    """Print a line for each entrant, and say whether all that were compared agree."""
    ours, agree = entrants[0], True
    for each in entrants:
        if not each.seconds:
            print(f"| {row} | {each.name} | over {LONGEST_SECONDS} | | | | | |", flush=True)
            continue
        compared = each is not ours and row not in WITHOUT_PEERS
        apart = difference(ours.folder, each.folder) if compared else 0
        agree &= apart <= MOST_MEAN_DIFFERENCE
        cells = [
            f"{median(each.seconds):.3f}",
            str(len(each.seconds)),
            f"{median(each.seconds) / median(ours.seconds):.2f}",
            f"{each.written / 1e6:.2f}",
            f"{each.megabytes:.0f}",
            f"{apart:.2f}" * compared + " DISAGREES" * (apart > MOST_MEAN_DIFFERENCE),
        ]
        print(f"| {row} | {each.name} | {' | '.join(cells)} |", flush=True)
    return agree


def entrants_for(row: str, options: argparse.Namespace, scratch: Path) -> list[Entrant]:
    name, chains = ROWS[row]
    chains = [[dense_kernel(scratch) if k == DENSE else k for k in chain] for chain in chains]
    work = Work(make_input(name, options.photo, scratch), chains)
    vips = partial(peers.libvips, options.peers / "vips")
    commands: dict[str, Callable[[Work, Path], Command]] = {"cnn": peers.cnn}
    if WITHOUT_PEERS.get(row) == "imports":
        commands["imports"] = lambda *_: [sys.executable, "-c", "import numpy, PIL.Image, typer"]
    elif row in WITHOUT_PEERS:
        tenth = make_input(name.replace("tenfold", "photo"), options.photo, scratch)
        commands["cnn, 12 MP"] = lambda _, folder: peers.cnn(Work(tenth, chains), folder)
    else:
        commands["OpenCV"] = partial(peers.opencv, options.opencv)
        commands["libvips"] = partial(vips, "")
        if name.endswith(".png"):
            commands["libvips, level 1"] = partial(vips, "[compression=1]")
        commands["ImageMagick"] = partial(peers.imagemagick, options.peers / "magick")
    folders = (scratch / f"out{index}" for index in range(len(commands)))
    return [
        Entrant(tool, command(work, folder), folder)
        for (tool, command), folder in zip(commands.items(), folders, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", type=Path, help="a colour photo of about 12 megapixels")
    parser.add_argument("--peers", type=Path, required=True, help="the folder of vips and magick")
    parser.add_argument("--opencv", type=Path, required=True, help="a Python that has cv2")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    pyvips.cache_set_max(0)
    print(
        f"{usable_cores()} cores,", describe_machine("numpy", "pyvips-binary", "isal", "simplejpeg")
    )
    for command in (
        [options.peers / "vips", "--version"],
        [options.peers / "magick", "--version"],
        [options.opencv, "-c", "import cv2; print('OpenCV', cv2.__version__)"],
    ):
        print(*subprocess.check_output(command, text=True).splitlines()[0].split()[:3])
    print("\n| row | tool | seconds | runs | over cnn's | MB written | peak MB | mean difference |")
    print("|---" * 8 + "|")
    agree = True
    with tempfile.TemporaryDirectory() as scratch:
        # An installed package has its bytecode, whatever this shell says about writing it.
        environment = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": f"{scratch}/bytecode"}
        for row in options.rows:
            entrants = entrants_for(row, options, Path(scratch))
            race(entrants, options.rounds, environment)
            agree &= report(row, entrants)
    sys.exit(0 if agree else "Some results disagree.")


if __name__ == "__main__":
    main()
