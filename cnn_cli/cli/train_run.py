"""A training run and its report, for the command and the Python API alike."""

from collections.abc import Callable
from pathlib import Path

from cnn_cli.cli.options.models import DEFAULT_MODEL
from cnn_cli.errors import UsageError
from cnn_cli.io.files.atomic import check_folder, make_folder, names_folder
from cnn_cli.parallel.team import ALONE, Team
from cnn_cli.training import workflow
from cnn_cli.training.events import Event, Finished
from cnn_cli.training.settings import TrainSettings


def train_and_report(
    request: TrainSettings,
    destination: str,
    report: Path | None,
    notify: Callable[[Event], None],
    team: Team = ALONE,
) -> Finished:
    output = team.from_leader(lambda: _model_path(destination))
    if not report:
        return workflow.train(request, output, notify, team)
    from cnn_cli.views.report import check_destination, write_report

    if report.resolve() == output.resolve():
        raise UsageError("--report and -o name the same file")
    team.from_leader(lambda: check_destination(report))
    done = workflow.train(request, output, notify, team)
    if team.leads:
        write_report(report, done.model, output.name, done.evaluation, done.history)
        notify(f"Wrote {report}.")
    return done


def _model_path(destination: str) -> Path:
    """A folder gets the usual name."""
    if not destination:
        raise UsageError("the name after -o is empty", "Is a shell variable unset?")
    if not names_folder(destination):
        return Path(destination)
    check_folder(folder := Path(destination))
    make_folder(folder)
    return folder / DEFAULT_MODEL
