"""The results of `convolve` and `pool`: written to stdout or a stream, announced and counted."""

import sys
from collections import Counter

from cnn_cli.errors import CnnError
from cnn_cli.filtering.destinations import Target, WorkItem, output_folder
from cnn_cli.filtering.settings import FilterSettings
from cnn_cli.filtering.workflow import Outcome, Result
from cnn_cli.io.files.saving import NoRoomError, saving
from cnn_cli.io.matrices.text import SEPARATORS
from cnn_cli.progress import Progress
from cnn_cli.views.progress import ProgressView
from cnn_cli.views.terminal import notice, plain, print_json, report


class FilterView(ProgressView):
    def __init__(self, settings: FilterSettings, items: list[WorkItem], is_batch: bool) -> None:
        super().__init__()
        self.settings, self.as_json, self.is_batch = settings, settings.as_json, is_batch
        self.folder = output_folder(settings)
        self.counts: Counter[str] = Counter()
        self.failures: list[CnnError] = []
        prints = settings.as_json or any(Target(None) in item.targets for item in items)
        # A bar would get in the way of results that appear on the same terminal.
        self._has_bar = len(items) > 1 and not (
            settings.preview or (prints and sys.stdout.isatty())
        )
        self._done, self._total = 0, len(items)
        self._show_progress()

    def _show_progress(self) -> None:
        if self._has_bar:
            self.notify(Progress(f"Filtering {self._total:,} inputs", self._done, self._total))

    def show(self, item: WorkItem, outcome: Outcome) -> None:
        input = item.input
        name = input.name.strip() if isinstance(item.data, bytes) else input.name
        notice(*outcome.explanation)
        if outcome.preview is not None:
            from cnn_cli.views.preview import draw

            draw(outcome.preview)
        for result in [*outcome.results]:
            try:
                self._deliver(name, result, item.format in SEPARATORS)
            except CnnError as error:
                self._fail(name, error)
        if outcome.error:
            self._fail(name, outcome.error)
        for note in outcome.notes:
            notice(f"note: {input.label}: {note}" if self.is_batch else f"note: {note}")
        self._done += 1
        self._show_progress()

    def _deliver(self, name: str, result: Result, is_text: bool) -> None:
        (path, derived), summary, data, error, _ = result
        if error:
            raise error
        if path is None:
            assert data is not None
            if self.is_batch and is_text and not self.as_json:
                print(f"# {plain(name)}", flush=True)
            for piece in data:
                self._print(name, piece)
            return
        if data is not None:
            with saving(path, derived, self.settings.force) as stream:
                for piece in data:
                    stream.write(piece)
                    stream.flush()
        self.counts["written" if summary else "already there"] += 1
        if self.as_json:
            print_json({"input": name, "output": str(path), "error": None})
        elif not (self.is_batch and self.folder):
            notice(f"wrote {path} ({summary})" if summary else f"kept {path}")

    def _print(self, name: str, data: bytes) -> None:
        if self.as_json:
            print_json({"input": name, "output": "-", "error": None, "text": data.decode()})
            return
        unwritten = memoryview(data)
        while unwritten:
            # If the reader closes the pipe part-way, this write is short and the next one fails.
            unwritten = unwritten[sys.stdout.buffer.write(unwritten) :]
        sys.stdout.buffer.flush()

    def _fail(self, name: str, error: CnnError) -> None:
        self.failures.append(error)
        self.counts["failed"] += 1
        if self.as_json:
            print_json({"input": name, "output": None, "error": error.message})
        if self.is_batch and isinstance(error, NoRoomError):
            raise CnnError(error.message, "Make room, then add --skip-existing to resume.")
        report(error)

    def summarise(self, skipped: int) -> None:
        if self.folder is None and not self.failures:
            return
        written = self.counts.pop("written", 0)
        place = f" to {self.folder}/" if self.folder else ""
        parts = [f"wrote {written} file{'s' * (written != 1)}{place}"]
        parts += [f"{count} {what}" for what, count in sorted(self.counts.items())]
        parts += [f"skipped {skipped} hidden or not a picture"] * bool(skipped)
        notice("; ".join(parts))
