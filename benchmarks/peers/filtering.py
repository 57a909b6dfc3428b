"""One filtering job as a command line for cnn and for each peer."""

import json
import shlex
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyvips

from cnn_cli.cores import usable_cores
from cnn_cli.filtering.kernels.parsing import parse_kernel

POOLS = ("max", "avg")
Command = list[str | Path]


class Work(NamedTuple):
    source: Path
    """A picture or a folder of them."""
    chains: list[list[str]]
    """Kernels as cnn names them, or one of POOLS. Several chains make a bank."""

    def results(self, folder: Path) -> list[tuple[Path, list[tuple[list[str], Path]]]]:
        """For each picture, each chain and the file that cnn would write for it."""
        pictures = sorted(self.source.iterdir()) if self.source.is_dir() else [self.source]
        tags = [f"_{parse_kernel(c[0]).name}" for c in self.chains] if self.chains[1:] else [""]
        return [
            (each, [(chain, folder / f"{each.stem}{tag}{each.suffix}") for chain, tag in pairs])
            for each in pictures
            for pairs in [zip(self.chains, tags, strict=True)]
        ]


def describe(kernel: str) -> dict:
    """Whole weights and their divisor, which the peers are quickest with. A Gaussian is one row."""
    if kernel in POOLS:
        return {"kind": kernel}
    weights = parse_kernel(kernel).weights[0, 0]
    if kernel.startswith("gaussian"):
        row = np.rint(weights.sum(axis=0) * 4096)
        sigma = float(kernel.partition(":")[2])
        return {"kind": "gaussian", "sigma": sigma, "weights": [row.tolist()], "scale": row.sum()}
    unit = abs(weights[weights != 0]).min()
    return {"kind": "dense", "weights": np.rint(weights / unit).tolist(), "scale": round(1 / unit)}


def cnn(work: Work, folder: Path) -> Command:
    program, first = Path(sys.executable).with_name("cnn"), work.chains[0]
    options = ["pool", "--mode", first[0]]
    if first[0] not in POOLS:
        options = ["convolve", *(f"--kernel={chain[0]}" for chain in work.chains)]
        options += [f"--then={kernel}" for kernel in first[1:]]
    return [program, *options, work.source, "-o", f"{folder}/"]


def opencv(python: Path, work: Work, folder: Path) -> Command:
    job = [
        (str(source), [([*map(describe, chain)], str(target)) for chain, target in results])
        for source, results in work.results(folder)
    ]
    (path := folder.with_suffix(".json")).write_text(json.dumps(job))
    return [python, Path(__file__).with_name("opencv.py"), path]


def libvips(vips: Path, png_options: str, work: Work, folder: Path) -> Command:
    def steps(kernel: str, source: Path) -> list[tuple[str, Command]]:
        step = describe(kernel)
        if kernel == "avg":
            return [("shrink", ["2", "2"])]
        if kernel == "max":
            # rank's window ends at its pixel, so the result is moved up and to the left.
            image = pyvips.Image.new_from_file(source)
            shift = ("embed", ["--", "-1", "-1", str(image.width), str(image.height)])
            return [("rank", ["2", "2", "3"]), shift, ("subsample", ["2", "2"])]
        mask = folder.parent / f"{parse_kernel(kernel).name}.mat"
        header = f"{len(step['weights'][0])} {len(step['weights'])} {step['scale']} 0"
        np.savetxt(mask, step["weights"], "%d", header=header, comments="")
        operation = "convsep" if step["kind"] == "gaussian" else "conv"
        return [(operation, [mask, "--precision", "integer"])]

    jobs = []
    for source, results in work.results(folder):
        for chain, target in results:
            calls = [call for kernel in chain for call in steps(kernel, source)]
            options = {".jpg": "[Q=90]", ".png": png_options, ".tif": "[compression=deflate]"}
            between = [folder.with_suffix(f".{index}.v") for index in range(len(calls) - 1)]
            files = [source, *between, f"{target}{options[target.suffix]}"]
            jobs.append(
                [[vips, name, *files[i : i + 2], *rest] for i, (name, rest) in enumerate(calls)]
            )
    if len(jobs) > 1:
        return _on_every_core([job[0] for job in jobs], "VIPS_CONCURRENCY", folder)
    if len(jobs[0]) == 1:
        return jobs[0][0]
    return ["sh", "-c", " && ".join(shlex.join(map(str, call)) for call in jobs[0])]


def imagemagick(magick: Path, work: Work, folder: Path) -> Command:
    def operators(kernel: str) -> list[str]:
        step = describe(kernel)
        if kernel == "avg":
            return ["-scale", "50%"]
        if kernel == "max":
            return ["-statistic", "maximum", "2x2", "-define", "sample:offset=75", "-sample", "50%"]
        height, width = np.shape(step["weights"])
        if step["kind"] == "gaussian":
            return ["-blur", f"{width // 2}x{step['sigma']}"]
        weights = ",".join(f"{w / step['scale']:.9g}" for row in step["weights"] for w in row)
        return ["-morphology", "Correlate", f"{width}x{height}:{weights}"]

    files = work.results(folder)
    options = ["-quality", "90"] if files[0][0].suffix == ".jpg" else []
    chains = [[word for kernel in chain for word in operators(kernel)] for chain in work.chains]
    if len(files) > 1:
        shares = (
            [file for file, _ in files[core :: usable_cores()]] for core in range(usable_cores())
        )
        calls = [[magick, "mogrify", "-path", folder, *chains[0], *options, *s] for s in shares]
        return _on_every_core(calls, "MAGICK_THREAD_LIMIT", folder)
    calls = [
        [magick, files[0][0], *chain, *options, target]
        for chain, (_, target) in zip(chains, files[0][1], strict=True)
    ]
    return calls[0] if len(calls) == 1 else _on_every_core(calls, "MAGICK_THREAD_LIMIT", folder)


def _on_every_core(calls: list[Command], thread_variable: str, folder: Path) -> Command:
    """Calls of one program, with a thread each."""
    listing = folder.with_suffix(".txt")
    listing.write_text("".join(shlex.join(map(str, call[1:])) + "\n" for call in calls))
    xargs: Command = ["xargs", "-a", listing, "-L1", f"-P{usable_cores()}", calls[0][0]]
    return ["env", f"{thread_variable}=1", *xargs]
