"""cnn train"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from cnn_cli.cli.options.common import Gpu, Json, Threads, parse_pair
from cnn_cli.cli.options.models import DEFAULT_MODEL, Bgr, LabelColumn, PixelRange
from cnn_cli.geometry import MAX_SIZE
from cnn_cli.parallel.launcher import world


def train(
    data: Annotated[
        str,
        typer.Argument(
            metavar="DATA",
            help="A folder with a subfolder a class; digits, mnist, fashion-mnist or cifar10; "
            "a CSV or .npz file; or a folder of IDX or CIFAR files.",
        ),
    ] = "digits",
    label_column: LabelColumn = None,
    arch: Annotated[
        str,
        typer.Option(
            metavar="NETWORK",
            help="auto, scratch, a preset (lenet5, resnet9...), a file, or layers.",
        ),
    ] = "auto",
    start: Annotated[
        str | None,
        typer.Option("--from", metavar="MODEL", help="Fine-tune a model, resnet18 or resnet50."),
    ] = None,
    epochs: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=MAX_SIZE, help="Passes over the data.")
    ] = None,
    seconds: Annotated[
        float | None,
        typer.Option(
            "--time", metavar="SECONDS", gt=0, max=MAX_SIZE, help="Fit the schedule into this time."
        ),
    ] = None,
    batch_size: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=MAX_SIZE, help="Pictures in a step.")
    ] = None,
    lr: Annotated[
        float | None, typer.Option(metavar="X", gt=0, help="The peak learning rate.")
    ] = None,
    optimizer: Annotated[
        Literal["adamw", "sgd"], typer.Option(help="SGD has Nesterov momentum.")
    ] = "adamw",
    weight_decay: Annotated[
        float | None,
        typer.Option(metavar="X", min=0, max=MAX_SIZE, help="For conv and dense weights."),
    ] = None,
    augment: Annotated[
        str,
        typer.Option(
            metavar="LIST",
            help="auto, none, or some of flip,shift:2,rotate:10,zoom:0.1,shear:0.15.",
        ),
    ] = "auto",
    size: Annotated[
        str | None, typer.Option(metavar="N|HxW", help="Resize the pictures first.")
    ] = None,
    pixel_range: PixelRange = None,
    bgr: Bgr = None,
    val: Annotated[
        float | None,
        typer.Option(
            metavar="FRACTION", min=0, lt=1, help="How much to validate on.  [default: 0.1]"
        ),
    ] = None,
    patience: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Stop after this many epochs with no gain."),
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", min=0, help="Decides every random choice.")] = 0,
    precision: Annotated[
        Literal["auto", "fp32", "bf16"], typer.Option(help="auto is fp32, or bf16 with --gpu.")
    ] = "auto",
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="FILE", help="The model file, or its folder/.")
    ] = DEFAULT_MODEL,
    resume: Annotated[
        bool, typer.Option("--resume", help="Carry on from the output's checkpoint.")
    ] = False,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write a page about the run.")
    ] = None,
    gpu: Gpu = False,
    devices: Annotated[
        str | None, typer.Option(metavar="0,1|all", help="Which GPUs share each batch.")
    ] = None,
    threads: Threads = None,
    json: Json = False,
) -> None:
    """Train a classifier and save it.

    \b
      cnn train
      cnn train photos/ --report report.html
      cnn train photos/ --time 300 -o pets.safetensors
      cnn train mnist --arch lenet5 --epochs 5
      cnn train --arch "conv(8,3), relu, maxpool(2), flatten, dense" --json

    Settings that are left out are chosen to suit the data.
    """
    from cnn_cli.cli.train_run import train_and_report
    from cnn_cli.training.settings import TrainSettings
    from cnn_cli.views.training import TrainingView

    request = TrainSettings(
        data=data,
        label_column=label_column,
        arch=arch,
        from_=start,
        epochs=epochs,
        time=seconds,
        batch_size=batch_size,
        lr=lr,
        optimizer=optimizer,
        weight_decay=weight_decay,
        augment=augment,
        size=None if size is None else parse_pair("--size", size),
        pixel_range=pixel_range,
        bgr=bgr,
        val=val,
        patience=patience,
        seed=seed,
        precision=precision,
        gpu=gpu,
        devices=devices,
        threads=threads,
        resume=resume,
        assess=report is not None,
    )
    with TrainingView(as_json=json) as view:
        train_and_report(request, output, report, view.show, world())
