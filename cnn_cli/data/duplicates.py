"""Copies that flatter a score, and identical pictures that contradict each other."""

from itertools import combinations

import numpy as np

from cnn_cli.data.datasets import Dataset, Split
from cnn_cli.progress import Notify

_EXAMPLES = 3


def under_two_labels(digests: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Pairs of indices, one pair for each picture that has a copy under another label."""
    order = np.lexsort((labels, digests))
    pairs = np.stack([order[:-1], order[1:]], axis=1)
    first, second = pairs.T
    pairs = pairs[(digests[first] == digests[second]) & (labels[first] != labels[second])]
    return pairs[np.sort(np.unique(digests[pairs[:, 0]], return_index=True)[1])]


def report_duplicates(dataset: Dataset, groups: np.ndarray, notify: Notify) -> None:
    """`groups` has a number for each picture of the splits, which its copies share."""
    given = {"training": dataset.train, "validation": dataset.validation, "test": dataset.test}
    splits = {kind: split for kind, split in given.items() if split}
    ends = np.cumsum([len(split) for split in splits.values()])
    group_of = dict(zip(splits, np.split(groups, ends[:-1]), strict=True))
    for (kind, split), (later_kind, later) in combinations(splits.items(), 2):
        is_reported = np.zeros(len(later), bool)
        for relation, verb, keys, later_keys in (
            ("also", "is", split.digests, later.digests),
            ("near copies of", "is like", group_of[kind], group_of[later_kind]),
        ):
            copies = np.flatnonzero(np.isin(later_keys, keys) & ~is_reported)
            is_reported[copies] = True
            examples = [
                f"{_name(later, later_kind, copy)} {verb} "
                f"{_name(split, kind, (keys == later_keys[copy]).argmax())}"
                for copy in copies[:_EXAMPLES]
            ]
            finding = f"{later_kind} pictures that are {relation} {kind} pictures"
            _report(f"{finding}, which flatters the score", len(copies), examples, notify)

    def labelled(index: int) -> str:
        kinds = iter(splits)
        while index >= len(split := splits[kind := next(kinds)]):
            index -= len(split)
        return f"{_name(split, kind, index)} ('{dataset.labels[split.targets[index]]}')"

    pairs = under_two_labels(
        np.concatenate([split.digests for split in splits.values()]),
        np.concatenate([split.targets for split in splits.values()]),
    )
    examples = [f"{labelled(one)} is {labelled(other)}" for one, other in pairs[:_EXAMPLES]]
    _report("pictures that appear under two labels", len(pairs), examples, notify)


def _name(split: Split, kind: str, index: int | np.integer) -> str:
    return f"{kind} picture {index + 1}" if split.files is None else split.files[index]


def _report(finding: str, count: int, examples: list[str], notify: Notify) -> None:
    if count:
        more = "; ..." if count > len(examples) else "."
        notify(f"{finding.capitalize()}: {count:,}. {'; '.join(examples)}{more}")
