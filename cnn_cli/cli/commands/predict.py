"""cnn predict: label pictures with a trained model."""

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cnn_cli.cli.startup import lasting_imports
from cnn_cli.errors import UsageError
from cnn_cli.geometry import format_shape
from cnn_cli.models.settings import Labels, OnnxSettings
from cnn_cli.options import common
from cnn_cli.options.declaration import Option
from cnn_cli.parallel.launcher import world
from cnn_cli.progress import Progress
from cnn_cli.views.progress import ProgressView
from cnn_cli.views.terminal import notice, on_terminal, plain, print_json, report

if TYPE_CHECKING:
    from cnn_cli.inference.batching import Guess


def predict(
    *,
    inputs: Annotated[
        list[str] | None,
        Option("Pictures, .npy arrays, folders, or - for stdin.", "INPUT", positional=True),
    ] = None,
    model_name: common.ModelName = common.DEFAULT_MODEL,
    top: common.Top = 1,
    as_csv: Annotated[bool, Option("Print CSV, with a header.", flags="--csv")] = False,
    as_json: common.Json = False,
    heatmap: Annotated[
        str | None, Option("Draw where the network looked, into DIR.", "DIR")
    ] = None,
    sort_into: Annotated[str | None, Option("Copy each picture to DIR/LABEL/.", "DIR")] = None,
    min_probability: Annotated[float | None, Option("Below P, copy to DIR/_unsure/.", "P")] = None,
    force: common.Force = False,
    skip_existing: common.SkipExisting = False,
    files_from: common.FilesFrom = None,
    gpu: common.Gpu = False,
    threads: common.Threads = None,
    labels: Labels = None,
    onnx: OnnxSettings,
) -> None:
    """Label pictures with a trained model.

    \b
      cnn predict digit.png                  # file, label, probability
      cnn predict cat.jpg -m resnet18 --top 3 --heatmap heat/
      cnn predict photos/ --sort-into sorted/ --min-probability 0.8
      cnn predict photos/ -m pets.safetensors --csv > labels.csv
      find . -name '*.jpg' -print0 | cnn predict --files-from -

    Any picture is accepted: the model's own preprocessing sets its size, channels and scale.
    """
    if as_csv and as_json:
        raise UsageError("--csv does not go with --json")
    if min_probability is not None and sort_into is None:
        raise UsageError("--min-probability needs --sort-into")
    if not 0 <= (min_probability or 0) <= 1:
        raise UsageError(f"--min-probability must be from 0 to 1, not {min_probability:g}")
    if "" in (heatmap, sort_into):
        raise UsageError("the name of an output folder is empty")

    with lasting_imports():
        from cnn_cli.inference.predict import PredictSettings, find_inputs, label
        from cnn_cli.models.sources import open_model

    settings = PredictSettings(
        top=top,
        heatmap=Path(heatmap) if heatmap else None,
        sort_into=Path(sort_into) if sort_into else None,
        min_probability=min_probability or 0,
        force=force,
        skip_existing=skip_existing,
        gpu=gpu,
        threads=threads,
    )
    overrides = onnx.overrides(labels)
    team = world()
    found = team.from_leader(lambda: find_inputs(inputs or [], files_from, settings))
    notice(*found.notes)
    show = _print_record if as_json else _print_rows if as_csv else _print_lines
    failures = unsure = done = 0
    with ProgressView() as view:
        model = team.leader_first(lambda: open_model(model_name, view.notify, overrides))
        model.task.check_can_answer()
        results = label(model, found.files, settings, notice, team)
        if on_terminal():
            notice(
                f"{model_name}: {len(model.labels):,} classes, "
                f"{format_shape(model.network.input.shape)}, trained on {model.trained_on}"
            )
        if as_csv:
            print("file,label,probability")
        # On a terminal the results themselves show the progress.
        needs_bar = not sys.stdout.isatty()
        for done, (source, guesses, problems, _) in enumerate(results, 1):
            if guesses:
                show(source.name, guesses)
                sys.stdout.flush()
            for problem in problems:
                report(problem)
            failures += bool(problems)
            unsure += not problems and guesses[0].probability < settings.min_probability
            if needs_bar:
                view.notify(Progress("Labelling", done, max(done, len(found.files))))
    if sort_into and on_terminal() and (copied := done - failures):
        doubtful = f", {unsure:,} of them as unsure" * bool(unsure)
        notice(f"Sorted {copied:,} picture{'s' * (copied != 1)} into {sort_into}{doubtful}.")
    if found.skipped:
        notice(f"Skipped {found.skipped:,} hidden or other file{'s' * (found.skipped != 1)}.")
    if failures:
        if done > 1:
            notice(f"{failures:,} of {done:,} inputs failed.")
        raise typer.Exit(1)


def _print_lines(file: str, guesses: list["Guess"]) -> None:
    for label, probability in guesses:
        print(f"{plain(file)}\t{plain(label)}\t{probability:.4f}")


def _print_rows(file: str, guesses: list["Guess"]) -> None:
    import csv

    csv.writer(sys.stdout, lineterminator="\n").writerows(
        (_cell(file), _cell(label), f"{probability:.4f}") for label, probability in guesses
    )


def _print_record(file: str, guesses: list["Guess"]) -> None:
    print_json({"file": file, "predictions": [guess._asdict() for guess in guesses]})


def _cell(text: str) -> str:
    """Text that a spreadsheet will not run as a formula; a negative number is harmless."""
    is_formula = re.match(r"\s*[=+@-]", text) and not re.fullmatch(r"-[0-9.]*", text)
    return plain(f"'{text}" if is_formula else text)
