"""A training run as lines for people, or as JSON."""

from contextlib import ExitStack
from typing import TYPE_CHECKING

from cnn_cli.cli.terminal import notice, on_terminal, print_json
from cnn_cli.geometry import by
from cnn_cli.runtime.score import Score
from cnn_cli.training.events import EpochEnded, Event, Finished, Notice, Started, Stepped

if TYPE_CHECKING:
    from cnn_cli.cli.loss_chart import LossChart


class TrainingView(ExitStack):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json
        self._chart: LossChart | None = None

    def show(self, event: Event) -> None:
        match event:
            case Notice():
                notice(event.text)
            case Started():
                self._start(event)
            case Stepped() if self._chart:
                self._chart.add(event)
            case EpochEnded():
                self._end_epoch(event)
            case Finished():
                self.close()
                self._finish(event)

    def _start(self, event: Started) -> None:
        dataset, network, recipe, device = event
        splits = {"train": dataset.train, "validate": dataset.validation, "test": dataset.test}
        counts = ", ".join(f"{len(it.labels):,} to {use}" for use, it in splits.items() if it)
        notice(f"{dataset.name}: {by(network.input.shape)}, {network.classes} classes; {counts}")
        notice(f"{network.params:,} parameters on {device}")
        rule = recipe.rule
        notice(
            f"--optimizer {rule.optimizer} --lr {recipe.rate:g} --batch-size {recipe.batch} "
            f"--augment {recipe.augmentation}"
        )
        if on_terminal():
            from cnn_cli.cli.loss_chart import LossChart

            self._chart = LossChart(recipe.epochs)
            self.enter_context(self._chart.live)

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
        if event.earlier:
            notice(f"The earlier {event.path} is now {event.earlier}.")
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
                print(f"{name} accuracy".ljust(20), _describe(score))


def _describe(score: Score) -> str:
    low, high = score.interval
    counted = f"{score.right:,} of {score.total:,}"
    return f"{score.accuracy:.2%} ({counted}; 95% interval {low:.1%}-{high:.1%})"
