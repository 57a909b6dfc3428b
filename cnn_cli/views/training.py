"""A training run, shown as lines or JSON and then reported, for the command and the API alike."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from cnn_cli.errors import UsageError
from cnn_cli.geometry import format_shape
from cnn_cli.io.files.atomic import check_folder, make_folder, names_folder
from cnn_cli.options.common import DEFAULT_MODEL
from cnn_cli.parallel.team import ALONE, Team
from cnn_cli.progress import Progress
from cnn_cli.training import workflow
from cnn_cli.training.augmentation.invariance import explain
from cnn_cli.training.events import EpochEnded, Event, Finished, Started, Stepped
from cnn_cli.training.settings import TrainOutputs, TrainSettings
from cnn_cli.views.progress import ProgressView
from cnn_cli.views.terminal import notice, on_terminal, print_json

if TYPE_CHECKING:
    from cnn_cli.views.loss_chart import LossChart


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


class TrainingView(ProgressView):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json
        self._chart: LossChart | None = None
        self._epochs: int | None = None

    def show(self, event: Event) -> None:
        match event:
            case str() | Progress():
                self.notify(event)
            case Started():
                self._start(event)
            case Stepped() if on_terminal():
                self._draw(event)
            case EpochEnded():
                self._end_epoch(event)
            case Finished():
                self.close()
                self._finish(event)

    def _start(self, event: Started) -> None:
        dataset, network, trained, start, recipe, self._epochs, device = event
        splits = {"train": dataset.train, "validate": dataset.validation, "test": dataset.test}
        counts = ", ".join(f"{len(it):,} to {use}" for use, it in splits.items() if it)
        notice(
            f"{dataset.name}: {format_shape(network.input.shape)}, "
            f"{len(dataset.labels)} classes; {counts}"
        )
        part = f"{trained.params:,} of " if trained.params < network.params else ""
        lead = f"From {start}, training " if start else ""
        notice(f"{lead}{part}{network.params:,} parameters on {device}")
        if recipe:
            notice(
                f"--optimizer {recipe.optimizer.name} --lr {recipe.rate:g} "
                f"--batch-size {recipe.batch} --augment {recipe.augmentation}"
            )
            notice(*explain(recipe.doubts, dataset.labels))

    def _draw(self, event: Stepped) -> None:
        if not self._chart:
            from cnn_cli.views.loss_chart import LossChart

            self._chart = LossChart(self._epochs)
            self.enter_context(self._chart.live)
        self._chart.add(event)

    def _end_epoch(self, event: EpochEnded) -> None:
        epoch, train, validation, seconds, speed, _ = event
        if self._as_json:
            record = {
                "event": "epoch",
                "epoch": epoch,
                "loss": train.loss,
                "train_accuracy": train.accuracy,
                "val_loss": validation and validation.loss,
                "val_accuracy": validation and validation.accuracy,
                "seconds": seconds,
                "images_per_second": speed,
            }
            print_json(record)
        validated = f"  validation {validation.accuracy:.2%}" if validation else ""
        line = (
            f"loss {train.loss:.4f}  train {train.accuracy:.2%}{validated}  {speed:,.0f} images/s"
        )
        if self._chart:
            self._chart.caption = line
        elif not self._as_json:
            notice(f"epoch {epoch}  {line}")

    def _finish(self, event: Finished) -> None:
        notice(f"Saved epoch {event.epoch} as {event.path} after {event.seconds:.1f} s.")
        if self._as_json:
            record = {
                "event": "done",
                "model": str(event.path),
                "val_accuracy": event.validation and event.validation.accuracy,
                "test_accuracy": event.test and event.test.accuracy,
                "seconds": event.seconds,
            }
            print_json(record)
            return
        for name, score in (("validation", event.validation), ("test", event.test)):
            if score:
                print(f"{name} accuracy".ljust(20), score)
        if event.balanced_accuracy is not None:
            print(
                "balanced accuracy".ljust(20), f"{event.balanced_accuracy:.2%} (each class alike)"
            )
