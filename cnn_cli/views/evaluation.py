"""An evaluation as tables that fit a terminal, or as a JSON record."""

from collections.abc import Iterator, Sequence
from typing import Any

from rich.cells import cell_len, set_cell_size

from cnn_cli.tasks.metrics import TOP, Evaluation
from cnn_cli.views.terminal import plain

_MOST_CLASSES = 30
"""With more classes than this, only the weakest are listed."""
_MOST_ROWS = 10
_SHORTEST_NAME = 12
_GAP = "  "


def record(evaluation: Evaluation) -> dict[str, Any]:
    score = evaluation.score
    return {
        "split": evaluation.title,
        "accuracy": score.accuracy,
        "right": score.right,
        "total": score.total,
        "trained_on": evaluation.trained_on,
        "unreadable": evaluation.unreadable,
        "interval": score.interval,
        "balanced_accuracy": evaluation.balanced_accuracy,
        "top5": evaluation.top5,
        "loss": score.loss,
        "classes": [it._asdict() for it in evaluation.classes],
        "confusion": evaluation.confusion(range(len(evaluation.labels))).tolist(),
        "mistakes": [
            {key: value for key, value in it._asdict().items() if key != "pixels"}
            for it in evaluation.mistakes
        ],
    }


def lines(evaluation: Evaluation, width: int) -> Iterator[str]:
    yield f"accuracy           {evaluation.score}"
    yield f"balanced accuracy  {evaluation.balanced_accuracy:.2%}"
    if len(evaluation.labels) > TOP:
        yield f"top-5 accuracy     {evaluation.top5:.2%}"
    yield from _classes(evaluation, width)
    yield from _matrix(evaluation, width) or _confusions(evaluation, width)
    yield from _mistakes(evaluation, width)


def _classes(evaluation: Evaluation, width: int) -> list[str]:
    shown, heading = [it for it in evaluation.classes if it.pictures], []
    if len(shown) > _MOST_CLASSES:
        heading = [f"The {_MOST_ROWS} weakest of {len(shown):,} classes (--json has them all)"]
        shown = evaluation.weakest_first[:_MOST_ROWS]
    rows = [
        (label, f"{pictures:,}", *("-" if it is None else f"{it:.1%}" for it in shares))
        for label, pictures, *shares in shown
    ]
    headings = "class", "pictures", "precision", "recall", "F1"
    return ["", *heading, *_table([headings, *rows], 1, width)]


def _matrix(evaluation: Evaluation, width: int) -> list[str]:
    """No lines if it cannot fit. Columns are numbered where their names are too long."""
    if len(evaluation.present) > _MOST_CLASSES:
        return []
    names = [plain(evaluation.labels[index]) for index in evaluation.present]
    counts = evaluation.confusion(evaluation.present)
    keys = [f"[{number}]" for number in range(1, len(names) + 1)]
    keyed = [f"{key} {name}" for key, name in zip(keys, names, strict=True)]
    for columns, starts in (names, names), (keys, keyed):
        rows = [
            (start, *(str(count or ".") for count in row))
            for start, row in zip(starts, counts, strict=True)
            if row.any()
        ]
        table = _table([("", *columns), *rows], 1, width)
        # Rows say which class each number is, so numbers will not do if a class has no row.
        explained = columns is names or len(rows) == len(names)
        if explained and max(map(cell_len, table)) <= width:
            return ["", "Confusion: a row for each true class, a column for each guess", *table]
    return []


def _confusions(evaluation: Evaluation, width: int) -> list[str]:
    rows = [(*names, f"{count:,}") for *names, count in evaluation.commonest_confusions(_MOST_ROWS)]
    table = _table([("class", "taken for", "times"), *rows], 2, width)
    return ["", "Commonest confusions (--json has the matrix)", *table] if rows else []


def _mistakes(evaluation: Evaluation, width: int) -> list[str]:
    rows = [
        (it.file or f"picture {it.row}", it.label, it.predicted, f"{it.probability:.1%}")
        for it in evaluation.mistakes[:_MOST_ROWS]
    ]
    table = _table([("Worst mistakes", "class", "taken for", "sure"), *rows], 3, width)
    return ["", *table] if rows else []


def _table(rows: Sequence[Sequence[str]], names: int, width: int) -> list[str]:
    """The first `names` columns hold text. The widest of those are shortened to fit `width`."""
    rows = [[plain(cell) for cell in row] for row in rows]
    widths = [min(max(map(cell_len, column)), width) for column in zip(*rows, strict=True)]
    while (
        sum(widths) + len(_GAP) * (len(widths) - 1) > width and max(widths[:names]) > _SHORTEST_NAME
    ):
        widths[widths.index(max(widths[:names]))] -= 1
    return [
        _GAP.join(
            _fitted(cell, room) if column < names else " " * (room - cell_len(cell)) + cell
            for column, (cell, room) in enumerate(zip(row, widths, strict=True))
        )
        for row in rows
    ]


def _fitted(text: str, room: int) -> str:
    """Cut in the middle, since paths and numbered names differ at their ends."""
    if cell_len(text) > room:
        start = set_cell_size(text, (room - 2) // 3).rstrip() + ".."
        end = text[-room:]
        while cell_len(start + end) > room:
            end = end[1:]
        text = start + end
    return set_cell_size(text, room)
