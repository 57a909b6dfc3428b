"""cnn pool: shrink pictures, arrays and matrices a window at a time."""

from dataclasses import replace

from cnn_cli.cli.matrix_command import InputNames, MatrixCommand
from cnn_cli.cli.startup import lasting_imports
from cnn_cli.filtering.settings import FilterSettings, PoolSettings

COMMAND_CLASS = MatrixCommand


def pool(*, inputs: InputNames = None, pooling: PoolSettings, settings: FilterSettings) -> None:
    """Shrink pictures, arrays or text matrices a window at a time.

    \b
      cnn pool img.png                                    # writes img_maxpool2.png
      cnn pool photos/ --mode avg --size 4 -o small/
      cnn pool scan.png --mode median --size 3 --stride 1 --padding same
      cnn pool "1 3 2 1; 2 9 1 1; 1 3 2 3; 5 6 1 2" --explain
    """
    with lasting_imports():
        from cnn_cli.cli.filter_run import run_filters

    run_filters(inputs or [], replace(settings, chains=pooling.chains()))
