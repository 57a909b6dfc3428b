"""Every command and option at three sizes: python -m benchmarks.commands PHOTOS SCRATCH"""

import argparse
import os
import re
import shutil
from pathlib import Path
from statistics import median

from benchmarks.commands.inputs import SIZES, make_inputs
from benchmarks.commands.lines import LINES, Line
from benchmarks.measure import CNN, Outcome, describe_machine, run

PEER = Path(__file__).with_name("opencv_peer.py")
SECONDS_EACH, MOST_ROUNDS = 1.0, 5


def afresh(command: list) -> Outcome:
    """With no results or decoded pictures left from before."""
    for folder in ("out", "../cache/cnn/pictures"):
        shutil.rmtree(folder, ignore_errors=True)
    os.mkdir("out")
    return run(command)


def measure(line: Line, opencv: str | None) -> tuple[float, float, float | None]:
    """Median seconds, peak megabytes, and the peer's time over ours."""
    words = line.words.split()
    commands = [[*CNN, *words]]
    if opencv and line.opencv:
        commands.append([opencv, PEER, line.opencv, words[1], words[-1]])
    rounds: list[list[Outcome]] = []
    while len(rounds) < MOST_ROUNDS and sum(it[0].seconds for it in rounds) < SECONDS_EACH:
        rounds.append([afresh(command) for command in commands])
    ours, *peer = (median(it.seconds for it in side) for side in zip(*rounds, strict=True))
    return ours, rounds[0][0].megabytes, peer[0] / ours if peer else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="2,500 JPEGs or more, a subfolder a class")
    parser.add_argument("scratch", type=Path, help="for the inputs, which later runs reuse")
    parser.add_argument("--opencv", metavar="PYTHON", type=os.path.abspath)
    parser.add_argument("--only", metavar="PATTERN", default="")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    options = parser.parse_args()
    scratch, photos = options.scratch.resolve(), sorted(options.photos.resolve().glob("*/*.jpg"))
    os.environ |= {"XDG_CACHE_HOME": str(scratch / "cache"), "PYTHONPATH": os.getcwd()}
    for name, size in SIZES.items():
        if not (scratch / name).exists():
            make_inputs(photos, size, scratch / name)
    run([*CNN, "predict", photos[0], "-m", "resnet50"])
    print(describe_machine("numpy"))
    print(*(f"{name + ': s, MB, OpenCV':>23}" for name in options.sizes), sep=" |")
    for line in (it for it in LINES if re.search(options.only, it.words)):
        for name in options.sizes:
            os.chdir(scratch / name)
            seconds, megabytes, ratio = measure(line, options.opencv)
            print(f"{seconds:9.2f}{megabytes:7.0f}{f'{ratio:.2f}x' if ratio else '':>7}", end=" |")
        print("", line.words, flush=True)


if __name__ == "__main__":
    main()
