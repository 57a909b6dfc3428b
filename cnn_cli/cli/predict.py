"""cnn predict: label pictures with a trained model."""

import re
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from cnn_cli.cli.options import FilesFrom, Gpu, Json, Threads
from cnn_cli.cli.startup import lasting_imports
from cnn_cli.cli.terminal import notice, on_terminal, plain, print_json, report
from cnn_cli.errors import CnnError, UsageError
from cnn_cli.geometry import by

if TYPE_CHECKING:
    from cnn_cli.inference.predict import Guess


def predict(
    inputs: Annotated[
        list[str] | None,
        typer.Argument(metavar="INPUT", help="Pictures, .npy arrays, folders, or - for stdin."),
    ] = None,
    model_file: Annotated[
        str, typer.Option("--model", "-m", metavar="FILE", help="A model from cnn train.")
    ] = "model.safetensors",
    top: Annotated[
        int, typer.Option("--top", metavar="K", min=1, help="How many labels for each input.")
    ] = 1,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, with a header.")] = False,
    as_json: Json = False,
    files_from: FilesFrom = None,
    gpu: Gpu = False,
    threads: Threads = None,
) -> None:
    """Label pictures with a trained model.

    \b
      cnn predict digit.png                  # file, label, probability
      cnn predict digit.png --top 3
      cnn predict photos/ -m pets.safetensors --csv > labels.csv
      find . -name '*.jpg' -print0 | cnn predict --files-from -

    Any picture is accepted: the model's own preprocessing sets its size, channels and scale.
    """
    if as_csv and as_json:
        raise UsageError("--csv does not go with --json")

    with lasting_imports():
        from cnn_cli.formats.inputs import gather
        from cnn_cli.formats.models import load_model
        from cnn_cli.inference import predict as inference

    found = gather(inputs or [], files_from)
    model = load_model(model_file)
    results = inference.predict(
        model, found.files, top=top, gpu=gpu, threads=threads, notify=notice
    )
    if on_terminal():
        notice(
            f"{model_file}: {len(model.labels):,} classes, "
            f"{by(model.network.input.shape)}, trained on {model.trained_on}"
        )
    if as_csv:
        print("file,label,probability")
    show = _print_record if as_json else _print_rows if as_csv else _print_lines
    failures = 0
    for source, outcome in results:
        if isinstance(outcome, CnnError):
            failures += 1
            report(outcome)
        else:
            show(source.name, outcome)
            sys.stdout.flush()
    if found.skipped:
        notice(f"Skipped {found.skipped:,} hidden or other file{'s' * (found.skipped != 1)}.")
    if failures:
        if len(found.files) > 1:
            notice(f"{failures:,} of {len(found.files):,} inputs failed.")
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
