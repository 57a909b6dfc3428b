"""cnn train: train a classifier and save it."""

from cnn_cli.parallel.launcher import world
from cnn_cli.training.settings import TrainOutputs, TrainSettings

LISTED_BEFORE = {"output": "resume", "report": "gpu"}


def train(settings: TrainSettings, outputs: TrainOutputs) -> None:
    """Train a classifier and save it.

    \b
      cnn train
      cnn train photos/ --report report.html
      cnn train photos/ --time 300 -o pets.safetensors
      cnn train mnist --arch lenet5 --epochs 5
      cnn train --arch "conv(8,3), relu, maxpool(2), flatten, dense" --json

    Settings that are left out are chosen to suit the data.
    """
    from cnn_cli.views.training import train_and_report

    train_and_report(settings, outputs, world())
