"""Running `convolve` or `pool`: telling how it went."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import Any

import typer

from cnn_cli.errors import CnnError, UsageError
from cnn_cli.filtering import workflow
from cnn_cli.filtering.chains import Chain
from cnn_cli.filtering.destinations import Target, WorkItem, is_stream, output_folder, plan
from cnn_cli.filtering.settings import FilterSettings
from cnn_cli.io.files.inputs import Inputs
from cnn_cli.io.files.saving import NoRoomError, saving
from cnn_cli.io.images.streams import Piped
from cnn_cli.io.matrices.text import SEPARATORS
from cnn_cli.io.units import PixelRange
from cnn_cli.parallel.cards import take_card
from cnn_cli.parallel.launcher import world
from cnn_cli.parallel.team import ALONE
from cnn_cli.views.terminal import notice, on_terminal, plain, print_json, report


def job_of(chains: list[Chain], given: dict[str, Any]) -> FilterSettings:
    """From the parameters of `convolve` or `pool`, most of which a Job has by the same name."""
    depth, stated = given["depth"], given["pixel_range"]
    return replace(
        FilterSettings(
            chains, **{it.name: given[it.name] for it in fields(FilterSettings) if it.name in given}
        ),
        depth=depth and int(depth),
        range=given["range_"],
        pixel_range=None if stated is None else PixelRange.parse(stated),
    )


def run_job(
    job: FilterSettings,
    names: list[str],
    files_from: str | None,
    as_json: bool,
    gpu: bool,
    threads: int | None,
) -> None:
    team = world()
    if gpu:
        take_card(team)
    engine = workflow.choose_engine(gpu, threads, notice)
    job = replace(job, preview=job.preview and on_terminal())
    planned: list[tuple[list[WorkItem], Inputs]] = []

    def shared_plan() -> tuple[list[WorkItem], Inputs] | None:
        planned.append(plan(names, files_from, job))
        return None if any(map(_needs_leader, planned[0][0])) else planned[0]

    if (shared := team.from_leader(shared_plan)) is None:
        if not team.leads:
            return
        team = ALONE
    tasks, inputs = shared or planned[0]
    for note in inputs.notes:
        notice(note)
    _check_stdout(tasks, as_json)
    outcomes = team.in_turn(tasks, lambda mine: workflow.run(mine, job, engine))
    batch = len(tasks) > 1 or bool(inputs.folders)
    recorder = _Recorder(job, as_json, batch)
    prints = as_json or any(Target(None) in task.targets for task in tasks)
    crowded = job.preview or (prints and sys.stdout.isatty())
    try:
        with _progress(len(tasks), shown=not crowded) as advance:
            for outcome, task in zip(outcomes, tasks, strict=team.leads):
                recorder.record(task, outcome)
                advance()
    except KeyboardInterrupt:
        if batch and recorder.counts["written"] and on_terminal():
            notice("stopped; add --skip-existing to resume")
        raise
    if batch:
        recorder.summarise(inputs.skipped)
    if recorder.failures:
        raise typer.Exit(1 if batch else recorder.failures[0].status)


def _needs_leader(task: WorkItem) -> bool:
    """Whether frames may pass through a pipe, which no other rank has."""
    is_binary = task.format not in SEPARATORS
    return isinstance(task.data, Piped) or (is_binary and any(map(is_stream, task.targets)))


def _check_stdout(tasks: list[WorkItem], as_json: bool) -> None:
    for task in tasks:
        if Target(None) not in task.targets or task.format in SEPARATORS:
            continue
        if as_json:
            raise UsageError("--json and the result cannot share stdout", "Name a file with -o.")
        if sys.stdout.isatty():
            raise UsageError(f"{task.format} is not text for a terminal", "Name a file with -o.")


class _Recorder:
    def __init__(self, job: FilterSettings, as_json: bool, batch: bool) -> None:
        self.job, self.as_json, self.batch = job, as_json, batch
        self.folder = output_folder(job)
        self.counts: Counter[str] = Counter()
        self.failures: list[CnnError] = []

    def record(self, task: WorkItem, outcome: workflow.Outcome) -> None:
        input = task.input
        name = input.name.strip() if isinstance(task.data, bytes) else input.name
        for line in outcome.explanation:
            notice(line)
        if outcome.preview is not None:
            from cnn_cli.views.preview import draw

            draw(outcome.preview)
        for result in [*outcome.results]:
            try:
                self._deliver(name, result, task.format in SEPARATORS)
            except CnnError as error:
                self._fail(name, error)
        if outcome.error:
            self._fail(name, outcome.error)
        for note in outcome.notes:
            notice(f"note: {input.label}: {note}" if self.batch else f"note: {note}")

    def _deliver(self, name: str, result: workflow.Result, is_text: bool) -> None:
        (path, derived), summary, data, error, _ = result
        if error:
            raise error
        if path is None:
            assert data is not None
            if self.batch and is_text and not self.as_json:
                print(f"# {plain(name)}", flush=True)
            for piece in data:
                self._print(name, piece)
            return
        if data is not None:
            with saving(path, derived, self.job.force) as stream:
                for piece in data:
                    stream.write(piece)
                    stream.flush()
        self.counts["written" if summary else "already there"] += 1
        if self.as_json:
            print_json({"input": name, "output": str(path), "error": None})
        elif not (self.batch and self.folder):
            notice(f"wrote {path} ({summary})" if summary else f"kept {path}")

    def _print(self, name: str, data: bytes) -> None:
        if self.as_json:
            print_json({"input": name, "output": "-", "error": None, "text": data.decode()})
            return
        unwritten = memoryview(data)
        while unwritten:
            # A pipe that closes part-way takes less, and objects only to the next write.
            unwritten = unwritten[sys.stdout.buffer.write(unwritten) :]
        sys.stdout.buffer.flush()

    def _fail(self, name: str, error: CnnError) -> None:
        self.failures.append(error)
        self.counts["failed"] += 1
        if self.as_json:
            print_json({"input": name, "output": None, "error": error.message})
        if self.batch and isinstance(error, NoRoomError):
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


@contextmanager
def _progress(total: int, shown: bool) -> Iterator[Callable[[], None]]:
    if total < 2 or not (shown and on_terminal()):
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    console = Console(stderr=True, highlight=False, soft_wrap=True)
    # It has no thread of its own to redraw it, since a batch may fork.
    with Progress(
        *columns, console=console, auto_refresh=False, transient=True, redirect_stdout=False
    ) as bar:
        task, drawn = bar.add_task("", total=total), 0.0

        def advance() -> None:
            nonlocal drawn
            bar.advance(task)
            if time.monotonic() > drawn + 0.1:
                bar.refresh()
                drawn = time.monotonic()

        yield advance
