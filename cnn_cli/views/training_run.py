"""A training run, shown as it goes and then reported, for the command and the API alike."""

from dataclasses import replace
from pathlib import Path

from cnn_cli.errors import UsageError
from cnn_cli.io.files.atomic import check_folder, make_folder, names_folder
from cnn_cli.options.common import DEFAULT_MODEL
from cnn_cli.parallel.team import ALONE, Team
from cnn_cli.training import workflow
from cnn_cli.training.events import Finished
from cnn_cli.training.settings import TrainOutputs, TrainSettings
from cnn_cli.views.training import TrainingView


def train_and_report(
    settings: TrainSettings, outputs: TrainOutputs, team: Team = ALONE, quiet: bool = False
) -> Finished:
    output, report = team.from_leader(lambda: _model_path(outputs.output)), outputs.report
    with TrainingView(outputs.as_json) as view:
        notify = (lambda _: None) if quiet else view.show
        if not report:
            return workflow.train(settings, output, notify, team)
        from cnn_cli.views.report import check_destination, write_report

        if report.resolve() == output.resolve():
            raise UsageError("--report and -o name the same file")
        team.from_leader(lambda: check_destination(report))
        done = workflow.train(replace(settings, assess=True), output, notify, team)
    if team.leads:
        write_report(report, done.model, output.name, done.evaluation, done.history)
        notify(f"Wrote {report}.")
    return done


def _model_path(destination: str) -> Path:
    """In a folder, the model gets the default name."""
    if not destination:
        raise UsageError("the name after -o is empty", "Is a shell variable unset?")
    if not names_folder(destination):
        return Path(destination)
    check_folder(folder := Path(destination))
    make_folder(folder)
    return folder / DEFAULT_MODEL
