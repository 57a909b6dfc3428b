"""The live display of a training run: a loss curve above a progress bar."""

import math
import sys
from collections import defaultdict

import numpy as np
from rich.console import Group
from rich.live import Live
from rich.text import Text

from cnn_cli.training.events import Stepped
from cnn_cli.views.progress import progress_bar

_ROWS, _MOST_COLUMNS, _MARGIN = 6, 64, 9
_BINS = 4 * _MOST_COLUMNS
_BLOCKS = " ▁▂▃▄▅▆▇█"


class LossChart:
    def __init__(self, epochs: int | None) -> None:
        self.caption = ""
        self._of_epochs = f" of {epochs}" if epochs else ""
        self._progress = 0.0
        self._totals, self._counts = np.zeros(_BINS), np.zeros(_BINS)
        self._bar = progress_bar("starting")
        # Rich would otherwise send results to the screen even when stdout is a file.
        self.live = Live(
            console=self._bar.console,
            get_renderable=self._draw,
            refresh_per_second=6,
            redirect_stdout=sys.stdout.isatty(),
        )

    def add(self, event: Stepped) -> None:
        places = np.linspace(self._progress, event.progress, len(event.losses), endpoint=False)
        bins = (places * _BINS).astype(int)
        np.add.at(self._totals, bins, event.losses)
        np.add.at(self._counts, bins, 1)
        self._progress = event.progress
        description = f"epoch {event.epoch}{self._of_epochs}"
        self._bar.update(self._bar.task_ids[0], completed=event.progress, description=description)

    def _draw(self) -> Group:
        return Group(*self._curve(), self._bar, Text(self.caption, no_wrap=True))

    def _curve(self) -> list[Text]:
        """The loss so far, on a logarithmic scale."""
        known = np.flatnonzero(self._counts)
        if not len(known) or self._bar.console.options.ascii_only:
            return []
        columns = max(min(self._bar.console.width - _MARGIN - 2, _MOST_COLUMNS), 1)
        column_of_bin = known * columns // _BINS
        totals, counts = (
            np.bincount(column_of_bin, it[known]) for it in (self._totals, self._counts)
        )
        drawn = np.flatnonzero(counts)
        logs = np.log(np.maximum(totals[drawn] / counts[drawn], 1e-6))
        logs = np.interp(np.arange(max(math.ceil(self._progress * columns), 1)), drawn, logs)
        low, high = logs.min(), logs.max()
        eighths = 1 + np.rint((logs - low) / max(high - low, 1e-9) * (8 * _ROWS - 1)).astype(int)
        labels = defaultdict(
            str, {_ROWS - 1: f"{math.exp(high):.3g}", _ROWS // 2: "loss", 0: f"{math.exp(low):.3g}"}
        )
        return [
            Text.assemble(
                (f"{labels[row]:>{_MARGIN - 2}} │", "dim"),
                ("".join(_BLOCKS[it] for it in np.clip(eighths - 8 * row, 0, 8)), "cyan"),
            )
            for row in reversed(range(_ROWS))
        ]
