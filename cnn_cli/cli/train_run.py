"""A training run and its report, for the command and the Python API alike."""

from collections.abc import Callable
from pathlib import Path

from cnn_cli.errors import UsageError
from cnn_cli.parallel.team import ALONE, Team
from cnn_cli.progress import Notice
from cnn_cli.training import workflow
from cnn_cli.training.events import Event, Finished
from cnn_cli.training.recipes import Request


def train_and_report(
    request: Request,
    output: Path,
    report: Path | None,
    tell: Callable[[Event], None],
    team: Team = ALONE,
) -> Finished:
    if not report:
        return workflow.train(request, output, tell, team)
    from cnn_cli.cli.report import check_destination, write_report

    if report.resolve() == output.resolve():
        raise UsageError("--report and -o name the same file")
    team.from_leader(lambda: check_destination(report))
    done = workflow.train(request, output, tell, team)
    if team.leads:
        write_report(report, done.model, output.name, done.evaluation, done.history)
        tell(Notice(f"Wrote {report}."))
    return done
