"""CIFAR-10 as JPEGs, beside PyTorch given twice the time: python -m benchmarks.cifar FOLDER"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import CNN, KEEP_MEMORY, describe_machine, run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="It holds train/CLASS/*.jpg and test/CLASS/*.jpg.")
    parser.add_argument("--time", type=float, default=120)
    options = parser.parse_args()
    print(describe_machine("torch"))
    with tempfile.TemporaryDirectory() as scratch:
        # A cache of its own holds the compiled kernels, but no pictures yet.
        cache = {"XDG_CACHE_HOME": scratch}
        train = [*CNN, "train", "--json", "-o", Path(scratch, "model")]
        run([*train, "--epochs", 1], cache)
        for state in ("cold", "cached"):
            least = run([*train, options.folder, "--arch", "gap, dense", "--epochs", 1], cache)
            print(f"loading, {state}, with one epoch of one layer: {least.seconds:.1f} s")
        for file in Path(scratch, "cnn", "pictures").iterdir():
            file.unlink()
        ours = run([*train, options.folder, "--time", options.time], cache)
        *epochs, done = ours.records
        print(f"cnn      {ours.seconds:.0f} s, {len(epochs)} epochs: {done['test_accuracy']:.2%}")
        peer = [sys.executable, "-m", "benchmarks.peers.cifar", options.folder, 2 * options.time]
        (theirs,) = run(peer, cache | KEEP_MEMORY).records
    accuracy = theirs["test_accuracy"]
    print(f"PyTorch  {2 * options.time:.0f} s, {theirs['epochs']:.1f} epochs: {accuracy:.2%}")


if __name__ == "__main__":
    main()
