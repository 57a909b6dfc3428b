"""The figures, against their definitions counted picture by picture."""

import numpy as np
import pytest
from scipy.stats import binomtest

from cnn_cli.data.datasets.dataset import Split
from cnn_cli.tasks.metrics import Evaluation, compare


@pytest.mark.parametrize("seed", range(20))
def test_figures_match_their_definitions(seed):
    rng = np.random.default_rng(seed)
    classes, count = rng.integers(2, 12), int(rng.integers(1, 60))
    truth = rng.integers(classes, size=count, dtype=np.int32)
    # So few levels make many ties.
    rows = rng.integers(1, 5, (count, classes)).astype(float)
    rows /= rows.sum(axis=1, keepdims=True)
    split = Split.of_arrays(rng.random((count, 1, 1, 1), np.float32), truth)
    evaluation = Evaluation(
        "test", tuple(f"c{it}" for it in range(classes)), compare(split.targets, rows), split.source
    )

    orders = [sorted(range(classes), key=lambda it, row=row: -row[it]) for row in rows]
    pairs = [(int(label), order[0]) for label, order in zip(truth, orders, strict=True)]
    right = sum(label == guess for label, guess in pairs)
    assert evaluation.score[1:] == (right, count)
    assert evaluation.score.loss == pytest.approx(-np.log(rows[range(count), truth]).mean())
    wilson = binomtest(right, count).proportion_ci(method="wilson")
    assert evaluation.score.interval == pytest.approx(tuple(wilson), abs=1e-6)
    assert evaluation.top5 == np.mean([t in o[:5] for t, o in zip(truth, orders, strict=True)])
    matrix = [[pairs.count((a, b)) for b in range(classes)] for a in range(classes)]
    assert evaluation.confusion(range(classes)).tolist() == matrix
    assert evaluation.confusion([1, 0]).tolist() == [matrix[1][1::-1], matrix[0][1::-1]]
    recalls = []
    for index, score in enumerate(evaluation.classes):
        found = [guess == index for label, guess in pairs if label == index]
        claimed = [label == index for label, guess in pairs if guess == index]
        precision, recall = (np.mean(it) if it else None for it in (claimed, found))
        f1 = 2 / (1 / precision + 1 / recall) if precision else 0 if found or claimed else None
        assert score == pytest.approx((f"c{index}", len(found), precision, recall, f1))
        recalls += [recall] * bool(found)
    assert evaluation.balanced_accuracy == pytest.approx(np.mean(recalls))
    wrong = [index for index, (label, guess) in enumerate(pairs) if label != guess]
    worst = sorted(wrong, key=lambda index: rows[index, truth[index]])[:24]
    assert [it.row for it in evaluation.mistakes] == worst
    assert sum(it.pictures for it in evaluation.commonest_confusions(999)) == len(wrong)
