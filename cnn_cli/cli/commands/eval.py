"""cnn eval: how good a model is on labelled pictures, and where it goes wrong."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from cnn_cli.cli.startup import lasting_imports
from cnn_cli.models.settings import Labels, OnnxSettings
from cnn_cli.options.common import DEFAULT_MODEL, Gpu, Json, LabelColumn, ModelName, Threads
from cnn_cli.options.declaration import Option
from cnn_cli.views.terminal import notice, print_json


def eval(
    *,
    data: Annotated[
        str, Option("Labelled pictures, in any form that train takes.", "DATA", positional=True)
    ],
    model_name: ModelName = DEFAULT_MODEL,
    split: Annotated[
        Literal["auto", "test", "val", "train", "all"], Option("Which pictures to score.")
    ] = "auto",
    label_column: LabelColumn = None,
    report: Annotated[
        Path | None, Option("Write a page with the pictures too.", "FILE.html")
    ] = None,
    labels: Labels = None,
    onnx: OnnxSettings,
    as_json: Json = False,
    gpu: Gpu = False,
    threads: Threads = None,
) -> None:
    """Score a model on labelled pictures.

    \b
      cnn eval digits
      cnn eval photos/ -m pets.safetensors --report pets.html
      cnn eval mnist -m mnist.onnx --json

    It scores the test split, else the validation split, else every picture that the model did not
    train on.
    """
    with lasting_imports():
        from shutil import get_terminal_size

        from cnn_cli.data.datasets import find_dataset
        from cnn_cli.inference.evaluate import evaluate
        from cnn_cli.models.sources import open_model
        from cnn_cli.views import evaluation as evaluation_view
        from cnn_cli.views.progress import ProgressView

    if report:
        from cnn_cli.views.report import check_destination, write_report

        check_destination(report)
    with ProgressView() as view:
        model = open_model(model_name, view.notify, onnx.overrides(labels))
        model.task.check_can_answer()
        found = find_dataset(data, view.notify, for_training=False, label_column=label_column)
        chosen = "validation" if split == "val" else split
        evaluation = evaluate(model, found, chosen, gpu=gpu, threads=threads, notify=view.notify)
    # The page comes first, so that `| head` cannot stop it being written.
    if report:
        write_report(report, model, model_name, evaluation)
        notice(f"Wrote {report}.")
    if as_json:
        print_json(evaluation_view.record(evaluation))
    else:
        print(*evaluation_view.lines(evaluation, get_terminal_size().columns), sep="\n")
    if lost := evaluation.unreadable:
        notice(f"{lost:,} of {lost + evaluation.score.total:,} pictures could not be scored.")
        raise typer.Exit(1)
