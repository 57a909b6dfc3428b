"""cnn inspect: draw a model's filters and feature maps."""

import os
from pathlib import Path
from typing import Annotated

import typer

from cnn_cli.cli.startup import lasting_imports
from cnn_cli.errors import UsageError
from cnn_cli.io.files.atomic import check_folder
from cnn_cli.models.settings import OnnxSettings
from cnn_cli.options.common import MODEL_HELP, Force, Json, SkipExisting, Threads
from cnn_cli.options.declaration import Option
from cnn_cli.progress import Progress
from cnn_cli.views.progress import ProgressView
from cnn_cli.views.terminal import notice, plain, print_json, report


def inspect(
    *,
    model_name: Annotated[str, Option(MODEL_HELP, "MODEL", positional=True)],
    output: Annotated[str, Option("The folder for the sheets.", "DIR", "--output -o")],
    image: Annotated[
        str | None, Option("A picture, a .npy array, or - for stdin.", "IMAGE", positional=True)
    ] = None,
    layers: Annotated[
        list[str] | None, Option("Only this layer; it may be repeated.", "NAME", "--layer")
    ] = None,
    most: Annotated[int, Option("Filters or maps on a sheet.", "N", min=1, max=4096)] = 64,
    force: Force = False,
    skip_existing: SkipExisting = False,
    as_json: Json = False,
    threads: Threads = None,
    onnx: OnnxSettings,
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

    source = None if image is None else gather([image]).files[0]
    saver = Saver(folder, {os.path.realpath(image or model_name)}, force, skip_existing)
    with ProgressView() as view:
        model = open_model(model_name, view.notify, onnx.overrides())
        sheets = plan_sheets(model, source, layers or [], most)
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
