"""cnn inspect: draw a model's filters and feature maps."""

import os
from pathlib import Path
from typing import Annotated

import typer

from cnn_cli.cli.options import models as model_options
from cnn_cli.cli.options.common import Json, Threads
from cnn_cli.cli.options.filters import Force, SkipExisting
from cnn_cli.cli.startup import lasting_imports
from cnn_cli.errors import UsageError
from cnn_cli.io.files.atomic import check_folder
from cnn_cli.progress import Progress
from cnn_cli.views.progress import ProgressView
from cnn_cli.views.terminal import notice, plain, print_json, report


def inspect(
    model_name: Annotated[str, typer.Argument(metavar="MODEL", help=model_options.MODEL_HELP)],
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="DIR", help="The folder for the sheets.")
    ],
    image: Annotated[
        str | None,
        typer.Argument(metavar="IMAGE", help="A picture, a .npy array, or - for stdin."),
    ] = None,
    layers: Annotated[
        list[str] | None,
        typer.Option("--layer", metavar="NAME", help="Only this layer; it may be repeated."),
    ] = None,
    most: Annotated[
        int,
        typer.Option("--most", metavar="N", min=1, max=4096, help="Filters or maps on a sheet."),
    ] = 64,
    force: Force = False,
    skip_existing: SkipExisting = False,
    as_json: Json = False,
    threads: Threads = None,
    mean: model_options.Mean = None,
    std: model_options.Std = None,
    pixel_range: model_options.PixelRange = None,
    bgr: model_options.Bgr = None,
    framing: model_options.Framing = None,
    size: model_options.Size = None,
) -> None:
    """Draw a model's filters, and its feature maps for a picture.

    \b
      cnn inspect model.safetensors -o sheets/
      cnn inspect model.safetensors digit.png -o sheets/
      cnn inspect resnet18 cat.jpg --layer conv1 --layer relu5 -o sheets/

    Each layer gets a labelled contact sheet. cnn shape MODEL lists the layers.
    """
    if image is not None and os.path.isdir(image):
        raise UsageError(f"{image} is a folder", "Name one picture.")
    if not output:
        raise UsageError("the name of the output folder is empty")
    check_folder(folder := Path(output))

    with lasting_imports():
        from cnn_cli.cores import usable_cores
        from cnn_cli.inference.drawing import Saver
        from cnn_cli.inference.inspection import plan_sheets, write_sheets
        from cnn_cli.io.files.inputs import gather
        from cnn_cli.models.sources import open_model

    overrides = model_options.parse_overrides(None, mean, std, pixel_range, framing, size, bgr)
    source = None if image is None else gather([image]).files[0]
    saver = Saver(folder, {os.path.realpath(image or model_name)}, force, skip_existing)
    with ProgressView() as view:
        sheets = plan_sheets(
            open_model(model_name, view.notify, overrides), source, layers or [], most
        )
        problems = []
        for problem in write_sheets(sheets, saver, threads or usable_cores()):
            problems.append(problem)
            view.notify(Progress("Drawing", len(problems), len(sheets)))
    for sheet, problem in zip(sheets, problems, strict=True):
        if problem:
            report(problem)
        elif as_json:
            fields = {key: getattr(sheet, key) for key in ("layer", "kind", "shown", "total")}
            print_json({"file": str(folder / sheet.name), **fields})
        else:
            print(plain(folder / sheet.name))
    if any(sheet.shown < sheet.total for sheet in sheets):
        notice(f"A sheet shows up to {most} of a layer's filters or maps; --most changes that.")
    if any(problems):
        raise typer.Exit(1)
