"""--report: a model's training and results as one HTML page that needs nothing else."""

import base64
import os
from collections import defaultdict
from collections.abc import Sequence
from importlib.resources import files
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np
from PIL import Image

from cnn_cli import __version__
from cnn_cli.data.preprocessing.planes import with_longest_side
from cnn_cli.errors import CnnError, UsageError
from cnn_cli.geometry import format_shape
from cnn_cli.io.files.atomic import write_whole
from cnn_cli.io.files.inputs import read_file
from cnn_cli.io.images.formats import read_picture
from cnn_cli.io.images.rows import whole
from cnn_cli.io.images.writing import flattened
from cnn_cli.models.model import Model
from cnn_cli.tasks.metrics import TOP, Evaluation, Mistake
from cnn_cli.views.report_charts import Chart, chart
from cnn_cli.views.terminal import plain

if TYPE_CHECKING:
    from cnn_cli.training.events import EpochEnded

_THUMBNAIL = 224
_MOST_LOSSLESS = 64
"""Pictures no larger than this are shown pixel by pixel."""
_MOST_TABULATED = 20
_MOST_MAPPED = 2000
"""The most classes for a confusion matrix shown as numbers, and for one drawn as a picture."""
_MAP_CELLS = 125
_MAP_COLOUR = 59, 130, 246


def check_destination(path: Path) -> None:
    """Call it before the work. Requiring .html stops a slip from replacing a model or picture."""
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise UsageError(f"--report takes an HTML file, not {path}", "Try --report report.html.")
    if not os.access(path.resolve().parent, os.W_OK) or not path.parent.is_dir():
        raise CnnError(f"cannot write {path}: {path.parent} is missing or read-only")


def write_report(
    path: Path,
    model: Model,
    model_name: str,
    evaluation: Evaluation | None,
    history: Sequence["EpochEnded"] = (),
) -> None:
    """The page is made to be passed on, so it names files without their folders."""
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"plain": plain, "format": format, "by": format_shape}
    template = environment.from_string((files(__package__) / "report.html").read_text("utf-8"))
    page = template.render(
        version=__version__,
        name=Path(model_name).name,
        model=model,
        history=history,
        evaluation=evaluation,
        **_curves(history),
        **(_results(evaluation) if evaluation else {}),
    )
    with write_whole(path) as stream:
        stream.write(page.encode(errors="backslashreplace"))


def _curves(history: Sequence["EpochEnded"]) -> dict[str, Chart | None]:
    scores = {
        "training": {it.epoch: it.train for it in history},
        "validation": {it.epoch: it.validation for it in history if it.validation},
    }

    def of(measure: str) -> dict[str, dict[int, float]]:
        return {
            name: {epoch: getattr(score, measure) for epoch, score in each.items()}
            for name, each in scores.items()
        }

    # Take the order of the layers from the epoch that trained the most of them.
    norms = defaultdict[str, dict[int, float]](dict)
    for name in max((it.gradient_norms for it in history), key=len, default={}):
        norms[name] = {}
    for it in history:
        for name, norm in it.gradient_norms.items():
            norms[name][it.epoch] = norm
    return {
        "loss": chart(of("loss")),
        "accuracy": chart(of("accuracy"), ".1%"),
        "gradients": chart(norms, log=True),
    }


def _results(evaluation: Evaluation) -> dict[str, Any]:
    present = evaluation.present
    few = len(present) <= _MOST_TABULATED
    classes = [evaluation.classes[index] for index in present]
    counts = shades = matrix_map = None
    if len(present) <= _MOST_MAPPED:
        counts = evaluation.confusion(present)
        # The square root keeps a few mistakes visible beside a full diagonal.
        shades = np.sqrt(counts / np.maximum(counts.sum(axis=1, keepdims=True), 1))
        matrix_map = None if few else _map(shades)
    return {
        "has_top5": len(evaluation.labels) > TOP,
        "few": few,
        "classes": classes if few else evaluation.weakest_first,
        "counts": counts,
        "shades": shades,
        "matrix_map": matrix_map,
        "confusions": evaluation.commonest_confusions(_MOST_TABULATED),
        "mistakes": [
            (it, Path(it.file).name if it.file else f"picture {it.row}", _thumbnail(it))
            for it in evaluation.mistakes
        ],
    }


def _map(shades: np.ndarray) -> str:
    """Classes that share a cell show their maximum. A browser would average it out of sight."""
    starts = range(0, len(shades), -(-len(shades) // _MAP_CELLS))
    shades = np.maximum.reduceat(np.maximum.reduceat(shades, starts, 0), starts, 1)
    picture = Image.fromarray(np.ceil(shades * 15).astype(np.uint8))
    picture.putpalette([part for level in range(16) for part in (*_MAP_COLOUR, level * 17)], "RGBA")
    return _data_uri(picture, "png")


def _thumbnail(mistake: Mistake) -> str | None:
    """Encoded afresh from pixels, so that none of the file's metadata is in the page."""
    pixels = mistake.pixels
    if mistake.file:
        try:
            picture = read_picture(read_file(Path(mistake.file)), mistake.file, enough=_THUMBNAIL)
        except CnnError:
            return None
        pixels = whole(flattened(picture))
    assert pixels is not None
    pixels = pixels[..., : 3 if pixels.shape[2] > 2 else 1]
    is_bytes = pixels.dtype == np.uint8
    pixels = with_longest_side(pixels, min(max(pixels.shape[:2]), _THUMBNAIL))
    if not is_bytes:
        pixels = np.nan_to_num(pixels.astype(np.float32))
        pixels = (pixels - pixels.min()) * (255 / (np.ptp(pixels) or 1))
    levels = np.rint(pixels).astype(np.uint8)
    small = Image.fromarray(levels if levels.shape[2] == 3 else levels[..., 0])
    return _data_uri(small, "png" if max(small.size) <= _MOST_LOSSLESS else "jpeg")


def _data_uri(picture: Image.Image, kind: str) -> str:
    encoded = BytesIO()
    picture.save(encoded, kind)
    return f"data:image/{kind};base64,{base64.b64encode(encoded.getvalue()).decode()}"
